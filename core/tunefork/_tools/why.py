"""Says why a winner is faster than its baseline, and how far both are from what the device can do."""

from __future__ import annotations

from .._model.result import Result, Trial
from .._text import duration

# A metric's name, its title, and the format of its value.
_RESOURCES = (
    ("regs", "registers", "{:.0f}"),
    ("spills", "spills", "{:.0f}"),
    ("shared", "shared bytes", "{:,.0f}"),
    ("occupancy", "occupancy", "{:.0%}"),
    ("waves", "waves", "{:.2f}"),
)


def side_by_side(result: Result) -> list[tuple[str, str, str, str]]:
    """Rows of a title, the winner's value, the baseline's, and the device's ceiling. What is unknown is empty."""
    pair = (result.best, result.baseline)
    rows = [("time", duration(pair[0].time_us or 0), duration(pair[1].time_us or 0), "")]
    for name, title, form in _RESOURCES:
        ours, theirs = (form.format(each.metrics[name]) if name in each.metrics else "" for each in pair)
        rows += [(title, ours, theirs, "")] if ours or theirs else []
    if moved := result.bytes_moved or result.tensor_bytes:
        title = "GB/s" if result.bytes_moved else "GB/s (estimate)"
        rows.append(_rates(title, moved / 1e3, pair, result.ceiling_gb_s, "a copy"))
    if result.flops:
        rows.append(_rates("TFLOP/s", result.flops / 1e6, pair, result.ceiling_tflop_s, f"a matmul in {result.dtype}"))
    return rows


def _rates(
    title: str, work: float, pair: tuple[Trial, Trial], ceiling: float | None, measured_by: str
) -> tuple[str, str, str, str]:
    """`work` is such that it gives the rate when it is divided by microseconds."""
    rates = (work / (each.time_us or 1) for each in pair)
    ours, theirs = (_number(rate) + (f" ({rate / ceiling:.0%})" if ceiling else "") for rate in rates)
    return title, ours, theirs, f"{_number(ceiling)}, by {measured_by}" if ceiling else ""


def _number(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
