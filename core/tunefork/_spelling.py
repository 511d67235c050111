"""The one spelling that selects anything: `name` or `name:key=value,key=value`. Also times and counts."""

from __future__ import annotations

import math
import numbers
import re
import sys
import types
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import attrs

from ._errors import UsageError, describe

T = TypeVar("T")

_PAIR = re.compile(r"""\s*([^\s=,]+)\s*=\s*("[^"]*"\s*|'[^']*'\s*|[^,]*)(?:,|\Z)""")
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}


def parse_pairs(text: str) -> dict[str, str]:
    """Read `key=value,key=value`. A value that holds a comma goes in quotes."""
    pairs: dict[str, str] = {}
    text, position = text.strip(), 0
    while position < len(text):
        if (match := _PAIR.match(text, position)) is None:
            hint = "; quote a value that holds a comma" if position else ""
            raise UsageError(f"expected key=value at {text[position:]!r}{hint}")
        key, value = match[1], match[2].strip()
        if key in pairs:
            raise UsageError(f"{key} is given twice in {text!r}")
        quoted = len(value) >= 2 and value[0] == value[-1] and value[0] in "\"'"
        pairs[key] = value[1:-1] if quoted else value
        position = match.end()
    return pairs


def split_spelling(spelling: str) -> tuple[str, dict[str, str]]:
    name, _, options = spelling.partition(":")
    if options.strip() and "=" not in options:
        raise UsageError(f"expected key=value at {options!r}: an option has a name, as in {name}:KEY={options}")
    return name.strip(), parse_pairs(options)


def read_value(text: str) -> Any:
    """Read text of no declared type as a bool, None, an int or a float, or leave it as text."""
    if text.lower() in ("true", "false", "none"):
        return _TRUTH.get(text.lower())
    for kind in (int, float):
        try:
            value = kind(text)
        except ValueError:
            continue
        if kind is int or math.isfinite(value):
            return value
    return text


def option_fields(cls: type) -> dict[str, attrs.Attribute[Any]]:
    return {field.alias: field for field in attrs.fields(cls) if field.init}


def instantiate(cls: type[T], label: str, options: Mapping[str, str]) -> T:
    """Make `cls` from options given as text, each converted to its field's type."""
    fields = option_fields(cls)
    values = {}
    for key, text in options.items():
        if key not in fields:
            valid = f"its options are {', '.join(fields)}" if fields else "it has no options"
            raise UsageError(f"{label} has no option {key!r}: {valid}")
        try:
            values[key] = _convert(text, _field_type(cls, fields[key]))
        except ValueError as error:
            raise UsageError(f"{label}: {key} must be {error}, not {text!r}") from None
    for key, field in fields.items():
        if field.default is attrs.NOTHING and key not in values:
            raise UsageError(f"{label} needs the option {key}=...")
    try:
        return cls(**values)
    except Exception as error:
        reason = error.args[0] if isinstance(error, ValueError) and error.args else describe(error)
        raise UsageError(f"{label}: {reason}") from error


def select(spelling: str, choices: Mapping[str, type[T]], kind: str) -> T:
    """Make the attrs class in `choices` that `spelling` names. `kind` is what errors call it."""
    name, options = split_spelling(spelling)
    if name not in choices:
        raise UsageError(f"unknown {kind} {name!r}: choose from {', '.join(choices)}")
    return instantiate(choices[name], f"{kind} {name}", options)


def _field_type(cls: type, field: attrs.Attribute[Any]) -> Any:
    if not isinstance(field.type, str):
        return field.type
    # One field at a time: another's annotation may name a type that is imported only for type checkers.
    owner = next((base for base in cls.__mro__ if field.name in getattr(base, "__annotations__", {})), cls)
    holder = types.SimpleNamespace(__annotations__={"field": field.type})
    try:
        return typing.get_type_hints(holder, vars(sys.modules[owner.__module__]))["field"]
    except (NameError, KeyError):
        return None


def _convert(text: str, kind: Any) -> Any:
    """Raises a ValueError whose message is what was expected."""
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        if type(None) in members and text.lower() == "none":
            return None
        expected = []
        for member in members:
            try:
                if member is not type(None):
                    return _convert(text, member)
            except ValueError as error:
                expected.append(str(error))
        raise ValueError(" or ".join(expected))
    if origin is Literal:
        for member in members:
            if str(member) == text:
                return member
        raise ValueError(" or ".join(map(str, members)))
    if kind is bool:
        if text.lower() not in _TRUTH:
            raise ValueError("true or false")
        return _TRUTH[text.lower()]
    if kind in (int, float):
        value = read_value(text)
        if type(value) not in (int, kind):
            raise ValueError("a whole number" if kind is int else "a number")
        return kind(value)
    if kind is Path:
        return Path(text).expanduser()
    return text if kind is str else read_value(text)


def duration_s(name: str, value: float | str) -> float:
    """Seconds, from a number or from text such as "500ms", "10s" or "2m"."""
    seconds: object = value
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(ms|s|m|min|h|d|)\s*", value)):
        seconds = float(match[1]) * _SECONDS[match[2]]
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < math.inf:
        raise UsageError(f"{name} must be a positive time such as 10, 500ms, 10s or 2m, not {value!r}")
    return float(seconds)


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)
