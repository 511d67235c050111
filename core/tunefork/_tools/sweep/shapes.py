"""Reads the shapes of a sweep: ranges, lists, and files."""

from __future__ import annotations

import csv
import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ..._errors import UsageError
from ..._run.settings import read_shape, whole_number
from ..._spelling import read_value
from ..._system.decoding import decode_text

MAX_SHAPES = 4096
_MAX_FILE_BYTES = 1 << 20
_SIZES = re.compile(r"\s*([^\s=,;]+)\s*=([^=]*?)(?:[,;\s]+(?=[^\s=,;]+\s*=)|[,;\s]*\Z)")

# A spreadsheet's error is a bad size, and no comment.
_COMMENT = re.compile(r"#(?!N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!)")
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")

Shapes = str | os.PathLike[str] | Mapping[str, int] | Iterable[str | Mapping[str, int]]


def read_shapes(given: Shapes) -> list[dict[str, int]]:
    """The shapes that a user's text, file or list stands for, in the order given and without repeats."""
    if isinstance(given, os.PathLike):
        given = f"@{os.fspath(given)}"
    items = [given] if isinstance(given, str | Mapping) else given
    shapes: dict[frozenset[tuple[str, int]], dict[str, int]] = {}
    for item in items:
        for shape in _shapes_of(item):
            shapes.setdefault(frozenset(shape.items()), shape)
            _refuse_too_many(len(shapes))
    if not shapes:
        raise UsageError("there is no shape to tune")
    return list(shapes.values())


def _shapes_of(item: str | Mapping[str, int]) -> Iterable[dict[str, int]]:
    if not isinstance(item, str):
        return [read_shape(item)]
    return _expand(item) if _is_spelt(item) else _in_file(item)


def _is_spelt(text: str) -> bool:
    return not text.startswith("@") and ("=" in text or not Path(text).is_file())


def _expand(text: str) -> list[dict[str, int]]:
    """Every combination, as of `M=16..4096,N=768,1024`."""
    axes: dict[str, list[int]] = {}
    position = 0
    while position < len(text.rstrip()):
        if (match := _SIZES.match(text, position)) is None:
            raise UsageError(
                f"expected key=value at {text[position:][:40]!r}, as in M=16..4096,N=512, or a file of shapes"
            )
        if match[1] in axes:
            raise UsageError(f"{match[1]} is given twice in {text!r}")
        axes[match[1]] = [size for part in match[2].split(",") for size in _sizes(match[1], part.strip())]
        position = match.end()
    _refuse_too_many(math.prod(map(len, axes.values())))
    return [dict(zip(axes, sizes, strict=True)) for sizes in itertools.product(*axes.values())]


def _sizes(name: str, text: str) -> list[int]:
    """The sizes in `512` or `16..4096`. A range has its two ends, and the powers of two between them."""
    if re.match(r"0\d", text):
        raise UsageError(f"the size {name} has a part {text!r}: commas part sizes, so write 1024 and not 1,024")
    values = [read_value(end.strip()) for end in text.split("..", 1)]
    whole = (int(value) if isinstance(value, float) and value.is_integer() else value for value in values)
    ends = [whole_number(f"the size {name}", value, 1) for value in whole]
    low, high = ends[0], ends[-1]
    if low > high:
        raise UsageError(f"{name}={text} is empty: put the smaller size first")
    return sorted({low, high, *(1 << bit for bit in range(high.bit_length()) if low <= 1 << bit <= high)})


def _in_file(name: str) -> Iterable[dict[str, int]]:
    path = Path(name.removeprefix("@")).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the shapes in {path}: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than the limit of 1 MiB")
    names: list[str] = []
    for number, line in enumerate(decode_text(content).splitlines(), 1):
        line = _COMMENT.split(line)[0].strip()
        cells = _cells(line.rstrip(",;\t "))
        try:
            if "=" in line:
                yield from _expand(line.replace('"', ""))
            elif any(cells) and not names:
                names = [cell.strip() for cell in cells]
                if not all(name.isidentifier() for name in names):
                    raise UsageError("write each shape as M=16,N=4096, or put a header such as M,N above the rows")
            elif any(cells) and len(cells) != len(names):
                raise UsageError(f"{len(cells)} cells, but the header has {len(names)}")
            elif any(cells):
                yield from _expand(",".join(map("{}={}".format, names, cells)))
        except UsageError as error:
            raise UsageError(f"{path}, line {number}: {error}") from None


def _cells(line: str) -> list[str]:
    if (delimiter := next((each for each in "\t;," if each in line), None)) is None:
        return line.replace('"', "").split()
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]
    return [cell.replace(",", "") if _THOUSANDS.fullmatch(cell.strip()) else cell for cell in cells]


def _refuse_too_many(count: int) -> None:
    if count > MAX_SHAPES:
        raise UsageError(f"a sweep has at most {MAX_SHAPES:,} shapes")
