"""Reads files of shapes into rows: lines of sizes, tables, and the JSON of `tunefork profile`."""

from __future__ import annotations

import csv
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from ..._errors import UsageError
from ..._system.decoding import decode_text

_MAX_FILE_BYTES, _MAX_PROFILE_BYTES = 1 << 20, 64 << 20
_SIZES = re.compile(r"\s*([^\s=,;]+)\s*=([^=]*?)(?:[,;\s]+(?=[^\s=,;]+\s*=)|[,;\s]*\Z)")
_DELIMITERS = "\t;,"

SPREADSHEET_ERROR = r"N/A|REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!"
# A spreadsheet's error is a bad size, and no comment.
_COMMENT = re.compile(rf"#(?!{SPREADSHEET_ERROR})")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


@attrs.frozen(eq=False)
class Row:
    """One request for shapes, as it was written. Which of its cells are sizes is known only with the kernel."""

    cells: Mapping[str, Any]
    """By name: text such as `16..4096`, or a number."""
    place: str = attrs.field(default="", kw_only=True)
    """Where it stands in a file, for errors."""
    table: Path | None = attrs.field(default=None, kw_only=True)
    """The table that it is a row of, whose other columns are passed over."""
    decimal_comma: bool = attrs.field(default=False, kw_only=True)
    """Whether semicolons part its cells, as in the countries that write a half as 0,5."""
    function: str | None = attrs.field(default=None, kw_only=True)
    """In a profile: the function that was called. The cells are then its arguments' traits, and `calls`."""


def spelt_cells(text: str) -> dict[str, str]:
    """The cells in text such as `M=16..4096,N=768,1024`."""
    cells: dict[str, str] = {}
    position = 0
    while position < len(text.rstrip()):
        if (match := _SIZES.match(text, position)) is None:
            raise UsageError(
                f"expected key=value at {text[position:][:40]!r}, as in M=16..4096,N=512, or a file of shapes"
            )
        if match[1] in cells:
            raise UsageError(f"{match[1]} is given twice in {text!r}")
        cells[match[1]] = match[2].strip()
        position = match.end()
    return cells


def rows_in_file(name: str) -> list[Row]:
    path = Path(name.removeprefix("@")).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_PROFILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the shapes in {path}: {error.strerror}") from None
    text = decode_text(content)
    is_json = text.lstrip().startswith("{")
    if len(content) > (limit := _MAX_PROFILE_BYTES if is_json else _MAX_FILE_BYTES):
        raise UsageError(f"{path} is larger than the limit of {limit >> 20} MiB")
    return _in_profile(path, text) if is_json else list(_in_lines(path, text))


def _in_profile(path: Path, text: str) -> list[Row]:
    try:
        rows = [
            Row({**shape["sizes"], "calls": shape["calls"]}, place=str(path), function=str(kernel["function"]))
            for kernel in json.loads(text)["kernels"]
            for shape in kernel.get("shapes", ())
        ]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise UsageError(f"{path} is no table of shapes, and not what tunefork profile --json prints") from None
    if not rows:
        raise UsageError(f"{path} has no call counts: tunefork profile --shapes --json has them, for autotuned kernels")
    return rows


def _in_lines(path: Path, text: str) -> Iterator[Row]:
    header: list[str] = []
    header_delimiter = ""
    for number, whole_line in enumerate(text.splitlines(), 1):
        place, line = f"{path}, line {number}", _COMMENT.split(whole_line)[0].lstrip()
        content = line.rstrip(f"{_DELIMITERS} ")
        delimiter = next((each for each in header_delimiter + _DELIMITERS if each in content), "")
        cells = _split(content, delimiter)
        if not any(cells):
            continue
        try:
            if "=" in (cells[0] if header else content):
                yield Row(spelt_cells(line.replace('"', "")), place=place)
            elif not header:
                header, header_delimiter = _header(cells), delimiter
            elif len(cells) > len(header) or (len(cells) < len(header) and line.rstrip(" ") == content):
                raise UsageError(f"{len(cells)} cells, but the header has {len(header)}")
            else:  # The line may end in empty cells.
                named = {name: cells[at] if at < len(cells) else "" for at, name in enumerate(header) if name}
                yield Row(named, place=place, table=path, decimal_comma=delimiter == ";")
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None


def _header(cells: list[str]) -> list[str]:
    if not any(cell.isidentifier() for cell in cells) or any(cell.isdigit() for cell in cells):
        raise UsageError("write each shape as M=16,N=4096, or put a header such as M,N above the rows")
    if twice := next((cell for cell in cells if cell and cells.count(cell) > 1), None):
        raise UsageError(f"the header has {twice} twice")
    return cells


def _split(line: str, delimiter: str) -> list[str]:
    if not delimiter:
        return line.replace('"', "").split()
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return [line]


def without_thousands(cell: str) -> str:
    """A table's cell such as `1,024` as `1024`. Any other stays as it is."""
    return cell.replace(",", "") if _THOUSANDS.fullmatch(cell) else cell


def shape_files(shapes: object) -> list[Path]:
    """The files that the shapes of a sweep may have come from."""
    items = shapes if isinstance(shapes, list | tuple) else [shapes]
    names = (os.fspath(item) for item in items if isinstance(item, str | os.PathLike))
    return [Path(os.path.expanduser(name.removeprefix("@"))) for name in names]
