"""Lays out the results of a sweep for `tunefork tune`."""

from __future__ import annotations

from .._store.keys import spell
from .._text import columns, counted, duration, table_lines
from .._tools.sweep.results import Sweep


def sweep_lines(sweep: Sweep) -> list[str]:
    first = sweep.results[0]
    rows = [["shape", "winner", "time", "speed-up", "check", "trials"]]
    for result in sweep.results:
        outcome = ["no usable config", "", "", ""]
        if result.ranked:
            best = result.best
            outcome = [
                str(best.config),
                duration(best.time_us or 0),
                f"{result.speedup:.2f}x",
                result.checked or "none",
            ]
        rows.append([spell(result.shape), *outcome, str(len(result.trials))])
    spent_s = sum(result.elapsed_s for result in sweep.results if result.reused < len(result.trials))
    heading = f"{first.name} on {first.device.name or first.device.kind}: {len(rows) - 1} shapes in {spent_s:.1f} s"
    notes = dict.fromkeys(f"note: {note}" for result in sweep.results for note in result.notes)
    return [heading, "", *table_lines(rows, left=2), *cover_lines(sweep), *notes]


def cover_lines(sweep: Sweep) -> list[str]:
    cover = sweep.cover
    if cover is None:
        return []
    count = counted(len(cover.configs), "config")
    loss = f"{cover.mean_loss:.1%} on average, and at most {max(cover.losses):.1%}"
    if None in cover.choices:
        loss = f"{cover.choices.count(None)} shapes altogether, where none of them works"
    rows = [
        [spell(result.shape), str(choice or "none"), f"{lost:+.1%}" if choice else ""]
        for result, choice, lost in zip(sweep.results, cover.choices, cover.losses, strict=True)
    ]
    return ["", f"a cover of {count} loses {loss}", "", *columns(rows, left=2)]
