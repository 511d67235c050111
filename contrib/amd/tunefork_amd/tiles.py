"""Guesses at what a tiled kernel needs. They follow Triton's output for a plain matmul and for flash attention."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from tunefork import Problem
from tunefork.kit import tile_names

from .architectures import SIMDS, WAVE

_HEAD_SIZES = ("D", "HEAD_DIM", "head_dim", "BLOCK_DMODEL")
_REGISTER_BYTES = 4
_FOR_ADDRESSES = 24


@attrs.frozen
class Tile:
    """One block's work. `depth` is a matmul's step along K, or attention's head size."""

    attention: bool
    rows: int
    columns: int
    depth: int
    itemsize: int
    warps: int
    stages: int

    @property
    def lds_bytes(self) -> int:
        """One stage waits in registers. With no other, the operands pass through the same buffer in turn."""
        single = max(self.rows, self.columns) * self.depth * self.itemsize
        return max(single, (self.stages - 1) * self._loaded_bytes)

    @property
    def registers(self) -> float:
        """For each thread."""
        threads = self.warps * WAVE
        if self.attention:
            # Waves divide the rows only, so those beyond one for 16 rows save nothing.
            threads = min(threads, max(1, self.rows // 16) * WAVE)
            held = self.rows * (self.depth + self.columns + self.depth * self.itemsize / _REGISTER_BYTES)
        else:
            held = self.rows * self.columns
        # What is loaded is held twice: on its way to LDS, and on its way back.
        return _FOR_ADDRESSES + (1.25 * held + 2 * self._loaded_bytes / _REGISTER_BYTES) / threads

    def wastes_matrix_cores(self, instruction: int) -> bool:
        """Whether the instruction overhangs the tile, or there are more waves than pieces of it to compute."""
        pieces = self.rows * self.columns // (instruction or 16) ** 2
        return instruction > min(self.rows, self.columns) or (not self.attention and self.warps > max(SIMDS, pieces))

    @property
    def _loaded_bytes(self) -> int:
        return (2 * self.columns if self.attention else self.rows + self.columns) * self.depth * self.itemsize


@attrs.frozen
class Tiling:
    """How a problem's tunables describe its tiles."""

    names: Mapping[str, str]
    """The tunable for each of M, N and K."""
    head_size: int | None
    """Set for attention."""
    itemsize: int

    @classmethod
    def of(cls, problem: Problem) -> Tiling | None:
        """None unless it looks like a matmul or attention."""
        names = dict(tile_names(problem.space))
        head_size = next((problem.shape[name] for name in _HEAD_SIZES if is_size(problem.shape.get(name))), None)
        if len(names) == 3 and problem.op in (None, "matmul"):
            return cls(names, None, problem.itemsize or 2)
        if names.keys() == {"M", "N"} and head_size and problem.op in (None, "attention"):
            return cls(names, covering(head_size), problem.itemsize or 2)
        return None

    def tile(self, settings: Mapping[str, Any]) -> Tile | None:
        rows, columns = settings.get(self.names["M"]), settings.get(self.names["N"])
        depth = self.head_size or settings.get(self.names["K"])
        sizes: Any = (rows, columns, depth, self.itemsize, settings["num_warps"], settings["num_stages"] or 1)
        return Tile(self.head_size is not None, *sizes) if all(map(is_size, sizes)) else None


def is_size(value: object) -> bool:
    return type(value) is int and value > 0


def covering(size: int) -> int:
    """The smallest tile that holds `size`."""
    return max(16, 1 << (size - 1).bit_length())
