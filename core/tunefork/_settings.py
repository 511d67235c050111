"""Reads and checks the plain settings of a run."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import UsageError
from ._options import parse_pairs, read_value
from ._problem import Check

_SECONDS = {"": 1.0, "ms": 0.001, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}


def duration_s(name: str, value: float | str) -> float:
    """Seconds, from a number or from text such as "500ms", "10s" or "2m"."""
    seconds: object = value
    if isinstance(value, str) and (match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(ms|s|m|min|h|)\s*", value)):
        seconds = float(match[1]) * _SECONDS[match[2]]
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < math.inf:
        raise UsageError(f"{name} must be a positive time such as 10, 500ms, 10s or 2m, not {value!r}")
    return float(seconds)


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def read_shape(shape: Mapping[str, int] | str) -> dict[str, int]:
    if isinstance(shape, str):
        shape = {name: read_value(text) for name, text in parse_pairs(shape).items()}
    if not isinstance(shape, Mapping):
        raise UsageError(f"a shape names its sizes, as in M=512,N=4096, not {shape!r}")
    return {name: whole_number(f"the size {name}", size, 1) for name, size in shape.items()}


def read_check(check: Check | str) -> Check:
    if isinstance(check, str):
        if check.lower() in ("on", "off", "true", "false"):
            return check.lower() in ("on", "true")
        if "=" in check:
            check = {key: read_value(text) for key, text in parse_pairs(check).items()}
    if isinstance(check, Mapping):
        for key, value in check.items():
            if key not in ("rtol", "atol") or not isinstance(value, numbers.Real) or not float(value) >= 0:
                raise UsageError(f"check takes rtol and atol, each a number of at least 0, not {key}={value!r}")
        return dict(check) or True
    if isinstance(check, bool) or callable(check):
        return check
    raise UsageError(f"check must be on, off, tolerances such as rtol=1e-3,atol=1e-5, or a function, not {check!r}")


def as_list(value: Any) -> list[Any]:
    """Several choices, or one on its own."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
