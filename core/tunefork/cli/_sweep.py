"""Lays out the results of a sweep for `tunefork tune`."""

from __future__ import annotations

import itertools

from .._store.keys import spell
from .._text import columns, counted, duration, table_lines
from .._tools.sweep.results import Cover, Sweep, gain_of


def sweep_lines(sweep: Sweep) -> list[str]:
    first = sweep.results[0]
    rows = [["shape", "winner", "time", "speed-up", "check", "trials"]]
    for result in sweep.results:
        outcome = ["no usable config", "", "", ""]
        if result.ranked:
            best, gain = result.best, gain_of(result)
            speedup = f"{gain:.2f}x" if gain else ""
            outcome = [str(best.config), duration(best.time_us or 0), speedup, result.checked or "none"]
        rows.append([spell(result.shape), *outcome, str(len(result.trials))])
    if not any(map(gain_of, sweep.results)):
        at = rows[0].index("speed-up")
        rows = [[*row[:at], *row[at + 1 :]] for row in rows]
    spent_s = sum(result.elapsed_s for result in sweep.results if result.reused < len(result.trials))
    heading = f"{first.name} on {first.device.name or first.device.kind}: {len(rows) - 1} shapes in {spent_s:.1f} s"
    notes = dict.fromkeys(f"note: {note}" for result in sweep.results for note in result.notes)
    return [heading, "", *table_lines(rows, left=2), *cover_lines(sweep), *notes]


def cover_lines(sweep: Sweep) -> list[str]:
    cover = sweep.cover
    if cover is None:
        return []
    count = counted(len(cover.configs), "config")
    mean = "on average" if cover.weights is None else "on average by weight"
    loss = f"{cover.mean_loss:.1%} {mean}, and at most {max(cover.losses):.1%}"
    if None in cover.choices:
        loss = f"{cover.choices.count(None)} shapes altogether, where none of them works"
    rows = [
        [spell(result.shape), str(choice or "none"), f"{lost:+.1%}" if choice else ""]
        for result, choice, lost in zip(sweep.results, cover.choices, cover.losses, strict=True)
    ]
    for row, weight in zip(rows, cover.weights or (), strict=False):
        row.append(f"weight {weight:.1%}")
    return ["", f"a cover of {count} loses {loss}", "", *columns(rows, left=2), *_rule_lines(cover)]


def _rule_lines(cover: Cover) -> list[str]:
    """Over one size, a run of steps with one config is shown as its last."""
    steps = list(cover.rule)
    if len(steps) < 2:
        return []
    if len(steps[0][0]) == 1:
        steps = [list(run)[-1] for _, run in itertools.groupby(steps, key=lambda step: step[1])]
    rows = [[f"up to {spell(sizes)}", str(config or "none")] for sizes, config in steps]
    return ["", "its dispatch rule", "", *columns(rows, left=2)]
