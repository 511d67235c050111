"""Reads the shapes of a sweep, and how much each counts: ranges, lists, and files."""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from ..._errors import UsageError, log
from ..._model.kernel import Kernel
from ..._run.targets import full_shape
from ..._spelling import read_value, whole_number
from ..._text import printable
from .files import SPREADSHEET_ERROR, Row, rows_in_file, spelt_cells, without_thousands

MAX_SHAPES = 4096
WEIGHT, CALLS = "weight", "calls"
"""The cells that say how much a shape counts: its share of the mean loss, or how often it is called."""

# Rows that differ only in other columns come to one shape, so there may be more drafts than shapes.
_DRAFTS_A_SHAPE = 16
# A thousand and more in some countries, and a small number with three decimals in others.
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")

Shapes = str | os.PathLike[str] | Mapping[str, float] | Iterable[str | Mapping[str, float]]


@attrs.frozen
class Workload:
    """The distinct shapes of a sweep, in the order given, each with all of the kernel's sizes."""

    shapes: Sequence[dict[str, int]]
    weights: Sequence[float] | None = None
    """One for each shape, or None if all count alike."""
    are_calls: bool = False
    """Whether the weights are numbers of calls, so that a slower shape counts for more."""


class _Draft(dict[str, Any]):
    """A shape as far as it can be read without the kernel. It keeps the rows that asked for it, for `read_workload`."""

    def __init__(self, cells: Mapping[str, Any]) -> None:
        super().__init__(cells)
        self.rows: list[Row] = []


def read_shapes(given: Shapes) -> list[dict[str, int]]:
    """The shapes that a user's text, file or list stands for, in the order given and without repeats.

    With no kernel to ask, every cell is kept, and one that may be no size keeps its text.
    """
    drafts: dict[frozenset[tuple[str, Any]], _Draft] = {}
    for row in read_rows(given):
        with _located(row):
            for shape in _combinations({name: _sizes_or_text(row, name) for name in row.cells}):
                drafts.setdefault(frozenset(shape.items()), _Draft(shape)).rows.append(row)
        _refuse_too_many(len(drafts) // _DRAFTS_A_SHAPE)
    return list(drafts.values())


def read_rows(given: Shapes) -> list[Row]:
    if isinstance(given, os.PathLike):
        given = f"@{os.fspath(given)}"
    items = [given] if isinstance(given, str | Mapping) else given
    if not isinstance(items, Iterable):
        raise UsageError(f"shapes are text such as M=16..4096, a list of shapes or a file, not {given!r}")
    if not (rows := list(dict.fromkeys(row for item in items for row in _rows_of(item)))):
        raise UsageError("there is no shape to tune")
    return rows


def read_workload(rows: Sequence[Row], kernel: Kernel, weights: Iterable[float] | None = None) -> Workload:
    """The shapes that rows ask of a kernel. The weights of one that is asked for twice add up."""
    counters = _counters(rows, kernel, weights)
    _note_other_columns(rows, kernel)
    totals: dict[tuple[tuple[str, int], ...], float] = {}
    for row in rows:
        with _located(row):
            counter = next((name for name in row.cells if _counter(name, kernel)), None)
            names = [name for name in row.cells if name in kernel.shape or not (row.table or name == counter)]
            weight = 1.0 if counter is None else _weight(counter, row.cells[counter], row.decimal_comma)
            for shape in _combinations({name: _sizes(row, name) for name in names}):
                key = tuple(full_shape(kernel, shape).items())
                totals[key] = totals.get(key, 0.0) + weight
        _refuse_too_many(len(totals))
    shapes, listed = list(map(dict, totals)), list(totals.values())
    if weights is not None:
        listed = [_weight("each weight", weight, False) for weight in weights]
        if len(listed) != len(shapes):
            raise UsageError(f"there are {len(listed)} weights for {len(shapes)} distinct shapes")
    if not any(listed):
        raise UsageError("every shape has a weight of 0")
    return Workload(shapes, listed if counters else None, are_calls=CALLS in counters)


def rows_of_function(rows: Sequence[Row], function: str, sizes_in: Callable[[Row], Mapping[str, int]]) -> list[Row]:
    """The rows, with those of a profile narrowed to one function, and put in terms of the kernel's sizes."""
    profiled = {row.function: row.place for row in rows if row.function is not None}
    if profiled and function not in profiled:
        place, names = next(iter(profiled.values())), ", ".join(sorted(profiled))
        raise UsageError(printable(f"{place} has no calls of {function}: it has those of {names}"))
    kept = []
    for row in rows:
        if row.function is None:
            kept.append(row)
        elif row.function == function:
            with _located(row):
                if 0 not in (sizes := sizes_in(row)).values():  # An empty batch has no work.
                    kept.append(Row({**sizes, CALLS: row.cells[CALLS]}, place=row.place))
    if not kept:
        raise UsageError(f"there is no shape to tune: every call of {function} had a size of 0")
    return kept


def _rows_of(item: object) -> list[Row]:
    if isinstance(item, _Draft):
        return item.rows
    if isinstance(item, Mapping):
        return [Row(dict(item))]
    if not isinstance(item, str):
        raise UsageError(f"a shape names its sizes, as in M=512,N=4096, not {item!r}")
    is_spelt = not item.startswith("@") and ("=" in item or not Path(item).is_file())
    return [Row(spelt_cells(item))] if is_spelt else rows_in_file(item)


@contextlib.contextmanager
def _located(row: Row) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{row.place}: {error}" if row.place else str(error)) from None


def _counter(name: object, kernel: Kernel) -> str | None:
    """`WEIGHT` or `CALLS`, if a cell of this name is one of them. A size of the kernel's never is."""
    word = str(name).lower()
    return word if word in (WEIGHT, CALLS) and name not in kernel.shape else None


def _counters(rows: Sequence[Row], kernel: Kernel, weights: object) -> set[str]:
    """What the shapes are weighted by, which is one thing at most."""
    if weights is not None and (isinstance(weights, str | Mapping) or not isinstance(weights, Iterable)):
        raise UsageError(f"weights is a list with a number for each shape, not {weights!r}")
    found = {word for row in rows for name in row.cells if (word := _counter(name, kernel))}
    if weights is not None:
        found.add("weights=")
    if len(found) > 1:
        raise UsageError(f"the shapes have both {' and '.join(sorted(found))}: give one of them")
    return found


def _note_other_columns(rows: Sequence[Row], kernel: Kernel) -> None:
    headers: dict[Path, Collection[str]] = {row.table: row.cells for row in rows if row.table}
    sizes, folded = ", ".join(kernel.shape) or "none", {name.lower(): name for name in kernel.shape}
    for table, header in headers.items():
        others = [name for name in header if name not in kernel.shape and not _counter(name, kernel)]
        misspelt = [name for name in others if name.lower() in folded and folded[name.lower()] not in header]
        if misspelt or not any(name in kernel.shape for name in header):
            name = next(iter(misspelt or header))
            raise UsageError(f"{table}: {kernel.name or 'the kernel'} has no size {name!r}: its sizes are {sizes}")
        if others:
            log.warning("%s", printable(f"{table}: passed over {', '.join(others)}, as the sizes are {sizes}"))


def _combinations(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    _refuse_too_many(math.prod(map(len, axes.values())))
    return [dict(zip(axes, sizes, strict=True)) for sizes in itertools.product(*axes.values())]


def _sizes_or_text(row: Row, name: str) -> Sequence[Any]:
    try:
        return _sizes(row, name)
    except UsageError:
        text = str(row.cells[name])
        may_be_other = row.table or row.function or str(name).lower() in (WEIGHT, CALLS)
        if not may_be_other or re.match(f"#({SPREADSHEET_ERROR})", text):
            raise
        return [text]


def _sizes(row: Row, name: str) -> list[int]:
    """The sizes in one cell, such as `16..4096,6000`."""
    if not isinstance(cell := row.cells[name], str):
        return [whole_number(f"the size {name}", cell, 1)]
    text = without_thousands(cell) if row.table else cell
    return [size for part in text.split(",") for size in _range(name, part.strip())]


def _range(name: str, text: str) -> list[int]:
    """The sizes in `512` or `16..4096`. A range has its two ends, and the powers of two between them."""
    if re.match(r"0\d", text):
        raise UsageError(f"the size {name} has a part {text!r}: commas part sizes, so write 1024 and not 1,024")
    spelt = [end.strip() for end in text.split("..", 1)]
    for end in spelt:
        _refuse_ambiguous(f"the size {name}", end)
    whole = (
        int(value) if isinstance(value, float) and value.is_integer() else value for value in map(read_value, spelt)
    )
    ends = [whole_number(f"the size {name}", value, 1) for value in whole]
    low, high = ends[0], ends[-1]
    if low > high:
        raise UsageError(f"{name}={text} is empty: put the smaller size first")
    return sorted({low, high, *(1 << bit for bit in range(high.bit_length()) if low <= 1 << bit <= high)})


def _weight(name: str, cell: object, decimal_comma: bool) -> float:
    value = cell
    if isinstance(cell, str):
        if decimal_comma or (name.lower() == CALLS and "." in cell):
            _refuse_ambiguous(name, cell)
        value = read_value(cell.replace(",", ".") if decimal_comma else without_thousands(cell))
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value < 0 or not value < 1e100:
        raise UsageError(f"{name} must be a number of at least 0, not {cell!r}")
    return float(value)


def _refuse_ambiguous(what: str, text: str) -> None:
    if _AMBIGUOUS.fullmatch(text):
        digits = re.sub("[.,]", "", text)
        raise UsageError(f"{what} is {text}, where the mark may part thousands or decimals: for {digits}, write that")


def _refuse_too_many(count: int) -> None:
    if count > MAX_SHAPES:
        raise UsageError(f"a sweep has at most {MAX_SHAPES:,} shapes")
