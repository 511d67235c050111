"""Reads other people's JSON, within limits, and checks the values in it."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tunefork import Config, UsageError, kit
from tunefork.kit import printable

MAX_BYTES = 256 << 20
MAX_DEPTH = 16
MAX_BRACKETS = 5_000_000
_MAX_VALUE_DEPTH = 4
_LARGEST_WHOLE = 2**53
_WHOLE = re.compile(r"\s*(0|-?[1-9][0-9]{0,17})\s*")
_DECIMAL = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,3})?")


def read_text(path: Path) -> str:
    """The text of a plain file, which may be gzipped. Any fault is a `UsageError` that names the file."""
    with blaming(path):
        try:
            if path.exists() and not path.is_file():
                raise ValueError("not a plain file")
            return kit.read_text(path, MAX_BYTES)
        except OSError as error:
            raise ValueError(f"it cannot be read: {error.strerror or error}") from None
        except ValueError as error:
            raise ValueError(f"it is {error}") from None


def parse_json(text: str) -> Any:
    """Triton and Kernel Tuner write Infinity and NaN, so those pass."""
    if not text.strip():
        raise ValueError("it is empty")
    # Each costs some 60 bytes once parsed, so a small packed file of nothing else could fill the memory.
    if text.count("[") + text.count("{") > MAX_BRACKETS:
        raise ValueError(f"it has more than the limit of {MAX_BRACKETS:,} lists and objects")
    too_deep = ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    try:
        data = json.loads(text)
    except RecursionError:
        raise too_deep from None
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        level = [each for each in level if type(each) in (dict, list)]
        if not level:
            return data
        level = [item for each in level for item in (each.values() if type(each) is dict else each)]
    raise too_deep


def read_json(path: Path) -> Any:
    text = read_text(path)
    with blaming(path):
        return parse_json(text)


@contextlib.contextmanager
def blaming(where: object) -> Iterator[None]:
    """Readers raise `ValueError`. This makes it a usage error that says where."""
    try:
        yield
    except json.JSONDecodeError as error:
        raise UsageError(printable(f"{where}: it is not JSON: {error}")) from None
    except ValueError as error:
        raise UsageError(printable(f"{where}: {error}")) from None


def wrong(what: str, expected: str, value: Any) -> ValueError:
    return ValueError(f"{what[:100]} must be {expected}, not {json.dumps(value, default=str)[:60]}")


def mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise wrong(what, "an object", value)
    return value


def sequence(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise wrong(what, "a list", value)
    return value


def optional_text(value: Any, what: str) -> str | None:
    if not isinstance(value, str | None):
        raise wrong(what, "text", value)
    return (value or "").strip() or None


def number(value: Any) -> float | None:
    """None for anything but a finite number, which may be written as text."""
    if isinstance(value, str) and _DECIMAL.fullmatch(value):
        value = float(value)
    if type(value) is int:
        return float(value) if abs(value) < 1e300 else None
    return value if type(value) is float and math.isfinite(value) else None


def frozen(value: Any, what: str, depth: int = 0) -> Any:
    """A tunable's or a key's value, with tuples for lists. Some tools write 16 as 16.0 or as "16"."""
    if isinstance(value, str) and _WHOLE.fullmatch(value):
        return int(value)
    if isinstance(value, list) and depth < _MAX_VALUE_DEPTH:
        return tuple(frozen(item, what, depth + 1) for item in value)
    if isinstance(value, list | dict) or (type(value) in (int, float) and number(value) is None):
        raise wrong(what, f"a number, text, or a list of those up to {_MAX_VALUE_DEPTH} deep", value)
    return int(value) if type(value) is float and value.is_integer() and abs(value) < _LARGEST_WHOLE else value


def config(value: Any, what: str) -> Config:
    if not mapping(value, what):
        raise ValueError(f"{what[:100]} is empty")
    return Config({name: frozen(item, name) for name, item in value.items()})


def whole(value: Any, what: str) -> int:
    read = frozen(value, what)
    if type(read) is not int:
        raise wrong(what, "a whole number", value)
    return read


def times(values: Any, what: str, unit_us: float) -> list[float]:
    """A list of samples, if there is one, in microseconds."""
    numbers = [number(each) for each in sequence([] if values is None else values, what)]
    return [each * unit_us for each in numbers if each is not None and each > 0]
