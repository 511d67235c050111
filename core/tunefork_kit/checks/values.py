"""Compares values on the host, without torch. Arrays count as nested lists."""

from __future__ import annotations

import cmath
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from tunefork._model.kernel import Check

_RTOL = {"float64": 1e-9, "float16": 1e-2, "bfloat16": 5e-2}
_OTHER_RTOL = 1e-4


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{path}[{key!r}]")
    else:
        yield path, value


def mismatch(actual: Any, expected: Any, check: Check, dtype: str | None) -> str | None:
    """How `actual` differs, as the rest of a sentence. Floats are held to the rule that the other providers use."""
    if callable(check):
        try:
            verdict = check(actual, expected)
        except Exception as error:
            return f"fails the check: {error}"
        return None if verdict is None or all(each for _, each in leaves(verdict)) else "fails the check"
    got, wanted = dict(leaves(actual)), dict(leaves(expected))
    if got.keys() != wanted.keys():
        return "has another shape"
    limits = check if isinstance(check, Mapping) else {}
    rtol, atol = limits.get("rtol", _RTOL.get(dtype or "", _OTHER_RTOL)), limits.get("atol")
    scale = statistics.median([abs(each) for each in wanted.values() if _rounds(each) and each] or [0.0])
    for path, each in wanted.items():
        if (found := got[path]) == each or (found != found and each != each):
            continue
        if _rounds(each) and isinstance(found, int | float | complex):
            limit = rtol * max(abs(each), scale) if atol is None else rtol * abs(each) + atol
            if abs(found - each) <= limit:
                continue
        return f"is {found!r}{f' at {path}' if path else ''}, not {each!r}"
    return None


def _rounds(value: object) -> bool:
    return isinstance(value, float | complex) and cmath.isfinite(value)
