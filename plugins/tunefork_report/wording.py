"""Numbers and other people's values, as a page shows and orders them."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from tunefork.kit import printable

Order = tuple[int, Any]


def text(value: object, limit: int = 120) -> str:
    whole = str(value)
    shown = printable(whole[: limit + 1])
    return shown if len(shown) <= limit else f"{shown[: limit - 1]}…"


def lines(whole: str, limit: int = 2000) -> list[str]:
    cut = whole.strip()
    if len(cut) > limit:
        cut = f"{cut[:limit]}…"
    return [printable(line.expandtabs()) for line in cut.replace("\r\n", "\n").split("\n")]


def order(value: Any) -> Order:
    """A key that sorts any mix of values: numbers, then tuples, then text."""
    if isinstance(value, numbers.Real) and value == value:
        return 0, value
    return (1, tuple(map(order, value))) if isinstance(value, tuple) else (2, str(value))


def pairs(values: Mapping[str, Any]) -> str:
    return " ".join(f"{text(name, 60)}={text(value, 60)}" for name, value in values.items())


def number(value: float) -> str:
    if isinstance(value, int) and abs(value) < 10**15:
        return str(value)
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def unit(time_us: float) -> tuple[str, float]:
    """The unit that suits a time, and the microseconds in it."""
    if time_us >= 1e6:
        return "s", 1e6
    if time_us >= 1e3:
        return "ms", 1e3
    return "µs", 1.0


def duration(time_us: float) -> str:
    name, size = unit(time_us)
    return f"{time_us / size:#.4g}".rstrip(".") + f" {name}"


def seconds(time_s: float) -> str:
    rounded = float(f"{time_s:.3g}")
    return f"{number(rounded * 1e3)} ms" if rounded < 1 else f"{number(rounded)} s"


def times(ratio: float) -> str:
    return (f"{ratio:.2f}" if 0.1 <= ratio < 100 else number(float(f"{ratio:.3g}"))) + "\N{MULTIPLICATION SIGN}"


def change(ratio: float) -> str:
    """A ratio near 1 as a percentage, and any other as a factor."""
    return f"{ratio - 1:+.1%}" if 0.5 < ratio < 2 else times(ratio)


def count(how_many: int, noun: str) -> str:
    return f"1 {noun}" if how_many == 1 else f"{how_many:,} {noun}s"


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
