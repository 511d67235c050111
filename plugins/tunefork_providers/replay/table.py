"""Reads a recorded space: `shape` (optional), the tunables, `status`, `time_us`, and any further columns."""

from __future__ import annotations

import csv
import hashlib
import io
import itertools
import math
import re
import typing
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from tunefork import Config, Status, Trial, UsageError
from tunefork.kit import read_text, read_value

MAX_BYTES = 256 << 20
_MAX_TITLE_LINES = 20
_OWN_COLUMNS = ("shape", "status", "time_us", "compile_s", "samples", "timer", "error")
_STATUSES = frozenset(typing.get_args(Status))
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+(?:[eE][-+]?\d+)?")

_Shape = tuple[tuple[str, int], ...]
_Row = tuple[int, list[str]]


@attrs.frozen(eq=False)
class Table:
    """A `kit.Recording` that `read_table` makes of a CSV file. A shape's rows are parsed when they are first asked for.

    The store hashes this class's name.
    """

    path: Path
    digest: str
    tunables: tuple[str, ...]
    _header: tuple[str, ...]
    _rows: Mapping[_Shape, list[_Row]]
    _decimal_comma: bool
    _read: dict[_Shape, dict[Config, Trial]] = attrs.field(factory=dict, init=False)

    def __tunefork_identity__(self) -> str:
        """The store knows a recording by its content."""
        return self.digest

    @property
    def shapes(self) -> list[dict[str, int]]:
        return [dict(shape) for shape in self._rows]

    def label(self, name: str) -> str | None:
        """What a column after `status`, such as `kernel`, says of all the rows."""
        places = (at for at, title in enumerate(self._header) if title.lower() == name and title not in self.tunables)
        at = next(places, None)
        if at is None:
            return None
        rows = itertools.chain.from_iterable(self._rows.values())
        texts = sorted({cells[at] for _, cells in rows if at < len(cells) and cells[at]})
        if len(texts) > 1:
            raise UsageError(f"{self.path} has more than one {name}, {texts[0]!r} and {texts[1]!r}: split the file")
        return _unguarded(texts[0]) if texts else None

    def trials(self, shape: Mapping[str, int]) -> dict[Config, Trial]:
        """The trials at the recorded shape whose sizes `shape` has."""
        key: _Shape | None = tuple(shape.items())
        if key not in self._rows:
            key = next((key for key in self._rows if all(shape.get(name) == size for name, size in key)), None)
        if key is None:
            listed = "; ".join(_spell(each) for each in self.shapes)
            raise UsageError(f"{self.path} has no shape {_spell(shape)}: it has {listed}")
        if key not in self._read:
            trials: dict[Config, Trial] = {}
            for line, cells in self._rows[key]:
                try:
                    trial = self._trial(dict(zip(self._header, cells, strict=False)))
                    if trials.setdefault(trial.config, trial) != trial:
                        raise ValueError(
                            f"{trial.config} has an earlier row with other values (tunables precede status)"
                        )
                except ValueError as error:
                    raise UsageError(f"{self.path}, line {line}: {error}") from None
            self._read[key] = trials
        return self._read[key]

    def _trial(self, row: dict[str, str]) -> Trial:
        config = Config({name: _whole(self._value(row[name])) for name in self.tunables if row.get(name)})
        word = row.get("status", "").lower()
        if not word:
            raise ValueError("status is empty")
        if word not in _STATUSES and type(self._value(row.get("time_us", ""))) in (int, float):
            raise ValueError(
                f"the status {word!r} counts as a failure, but the row has a time: write ok, or drop the time"
            )
        status = _status(word)
        compile_s = self._number("compile_s", row["compile_s"]) if row.get("compile_s") else None
        others = {name: self._value(text) for name, text in row.items() if name not in (*_OWN_COLUMNS, *self.tunables)}
        metrics = {name: value for name, value in others.items() if type(value) in (int, float) and name != "binary"}
        if status != "ok":
            error = _unguarded(row.get("error", "")) or f"recorded as {word}"
            return Trial(config, status, error=error, compile_s=compile_s, metrics=metrics)
        time_us = self._number("time_us", row.get("time_us", ""))
        if not time_us:
            raise ValueError("time_us must be more than 0")
        samples = [self._number("samples", text) for text in row.get("samples", "").split()]
        timer = row.get("timer") or "replay"
        return Trial(config, status, time_us, samples_us=samples, timer=timer, compile_s=compile_s, metrics=metrics)

    def _value(self, text: str) -> Any:
        if self._decimal_comma and _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(",", ".")
        bare = _unguarded(text)
        return read_value(text) if bare == text else bare

    def _number(self, column: str, text: str) -> float:
        value = self._value(text)
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise ValueError(f"{column} must be a plain number such as 1234.5, not {text!r}")
        return float(value)


def read_table(path: Path) -> Table:
    text = _read_text(path)
    try:
        delimiter, rows, header = _find_header(path, text)
        status_at = header.index("status")
        tunables = tuple(name for name in header[:status_at] if name and name not in _OWN_COLUMNS)
        if not tunables:
            raise UsageError(f"{path} has no tunables: their columns come before status")
        if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
            raise UsageError(f"{path} has two columns named {repeated[0]}")
        shape_at = header.index("shape") if "shape" in header else None
        lowered = [name.lower() for name in header]
        keys: dict[str, _Shape] = {"": ()}
        by_shape: dict[_Shape, list[_Row]] = {}
        for line, cells in rows:
            if [cell.lower() for cell in cells] == lowered:
                continue
            if len(cells) <= status_at or any(cells[len(header) :]):
                raise UsageError(f"{path}, line {line}: {len(cells)} cells, but the header has {len(header)}")
            shape = "" if shape_at is None or shape_at >= len(cells) else cells[shape_at]
            if shape not in keys:
                keys[shape] = _read_shape(path, line, shape)
            by_shape.setdefault(keys[shape], []).append((line, cells))
    except csv.Error as error:
        raise UsageError(f"{path} is not a readable CSV file: {error}") from None
    if not by_shape:
        raise UsageError(f"{path} has a header but no rows")
    return Table(path, hashlib.sha256(text.encode()).hexdigest(), tunables, tuple(header), by_shape, delimiter != ",")


def _status(word: str) -> Status:
    """The status that a row counts as. Any word that tunefork does not know is a failure."""
    if word == "duplicate":  # It has a time like any other row, and replay never merges rows.
        return "ok"
    return typing.cast(Status, word) if word in _STATUSES else "launch_error"


def _read_text(path: Path) -> str:
    try:
        return read_text(path, MAX_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror or error}") from None
    except ValueError as error:
        raise UsageError(f"{path} is {error}") from None


def _find_header(path: Path, text: str) -> tuple[str, Iterator[_Row], list[str]]:
    """The delimiter, the rows after the header, and the header. Titles above it are skipped."""
    for delimiter in ",;\t|":
        rows = _rows(text, delimiter)
        for _, cells in itertools.islice(rows, _MAX_TITLE_LINES):
            header = [cell.lower() if cell.lower() in _OWN_COLUMNS else _unguarded(cell) for cell in cells]
            if "status" in header and "time_us" in header:
                return delimiter, rows, header
    raise UsageError(f"{path} is not a recorded space: it needs a header with the tunables, status and time_us")


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield reader.line_num, stripped


def _read_shape(path: Path, line: int, text: str) -> _Shape:
    pairs = [part.partition("=") for part in text.split(",")]
    if not all(name.strip() and re.fullmatch(r"-?\d{1,30}", size.strip()) for name, _, size in pairs):
        raise UsageError(f"{path}, line {line}: a shape is written as M=16,N=4096, not {text!r}")
    return tuple((name.strip(), int(size)) for name, _, size in pairs)


def _unguarded(text: str) -> str:
    """Our CSV files have an apostrophe before text that a spreadsheet would run."""
    return text[1:] if re.match(r"'['\s]*[-=+@]|'[' ]*[\t\r]", text) else text


def _whole(value: Any) -> Any:
    """pandas writes 16 as 16.0 in a column that has an empty cell."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _spell(shape: Mapping[str, int]) -> str:
    return ",".join(f"{name}={size}" for name, size in shape.items())
