"""The heuristic `rows`, for norms, softmax and other kernels that sweep rows."""

import re

import attrs

from tunefork import Config, Device, Heuristic, Problem

from . import models
from .favourites import best_estimated
from .machine import Machine
from .names import sized

_HEIGHT = re.compile(r"ROWS\w*|BLOCK_ROWS?|(?:B|BLOCK_?|BLOCK_SIZE_)[MT]|XBLOCK", re.IGNORECASE)
_WIDTH = re.compile(r"BLOCK(?:_SIZE|_COLS?)?|COLS|(?:B|BLOCK_?|BLOCK_SIZE_)[ND]|R0?_?BLOCK", re.IGNORECASE)
_WHOLE_ROWS = re.compile(r"ROWS\w*|BLOCK_ROWS?", re.IGNORECASE)
_ROWS, _COLUMNS = ("M", "n_rows", "rows", "T", "xnumel"), ("N", "n_cols", "cols", "D", "rnumel")


@attrs.frozen
class Rows(Heuristic):
    """For kernels that sweep the rows of a matrix, such as norms and softmax: estimates times from waves and traffic.

    It knows the usual names: ROWS or BM, and BLOCK or BN, over M x N or n_rows x n_cols. With ROWS alone, a
    block is taken to hold whole rows.
    """

    def priority(self, device: Device) -> int | None:
        return None if device.kind == "cpu" else 0

    def applies(self, problem: Problem) -> bool:
        sized_in_two = _size(problem, _ROWS) and _size(problem, _COLUMNS) and "K" not in problem.shape
        has_tile = sized(problem, _WIDTH) or sized(problem, _WHOLE_ROWS)
        return bool(sized_in_two and problem.op not in ("matmul", "attention") and has_tile)

    def suggest(self, problem: Problem) -> list[Config]:
        return best_estimated(self, problem)

    def estimate(self, problem: Problem, config: Config) -> float | None:
        sizes = (_size(problem, _ROWS), _size(problem, _COLUMNS))
        height = config.get(next(iter(sized(problem, _HEIGHT)), ""), 1)
        width = config.get(next(iter(sized(problem, _WIDTH)), ""), 1 << (sizes[1] - 1).bit_length())
        warps = config.get("num_warps") or 4
        return models.rowwise(Machine.of(problem.device), sizes, (height, width), warps, problem.itemsize or 2)


def _size(problem: Problem, names: tuple[str, ...]) -> int:
    return next((max(0, problem.shape[name]) for name in names if name in problem.shape), 0)
