"""Failures, grouped by status and by their first line with the numbers taken out."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from tunefork import Trial

from .. import wording

# The digits of a name, as in fp16 or sm_90, are part of the cause.
_NUMBER = re.compile(r"(?<![\w.])(0x[0-9a-fA-F]+|\d+(?:\.\d+)?(?:e[+-]?\d+)?)")
_MAX_LINE = 300
# Fewer configs than this share values by chance.
_MIN_FOR_SHARED = 4


@attrs.frozen
class Cause:
    """One reason for which configs failed, with the trials that failed for it."""

    status: str
    summary: str
    """A number that varies is given as its range."""
    trials: Sequence[Trial]
    shared: Mapping[str, Any]
    """The values that all of these configs have, of the parameters that varied in the run."""


def first_line(trial: Trial) -> str:
    return (trial.error or "").strip().partition("\n")[0].rstrip()


def causes(trials: Sequence[Trial], varied: Sequence[str]) -> list[Cause]:
    """The most frequent first."""
    groups: dict[tuple[str, ...], list[tuple[Trial, list[str]]]] = {}
    for trial in trials:
        if trial.status not in ("ok", "duplicate"):
            parts = _NUMBER.split(first_line(trial)[:_MAX_LINE] or "no cause was recorded")
            groups.setdefault((trial.status, *parts[::2]), []).append((trial, parts))
    found = []
    for (status, *_), members in groups.items():
        failed = [trial for trial, _ in members]
        summary = "".join(map(_span, zip(*(parts for _, parts in members), strict=True)))
        found.append(Cause(status, summary, failed, _shared(failed, varied)))
    return sorted(found, key=lambda cause: -len(cause.trials))


def _span(spellings: Sequence[str]) -> str:
    if len(distinct := set(spellings)) == 1:
        return spellings[0]
    if any(each.startswith("0x") for each in distinct):
        return "0x…"
    return f"[{min(distinct, key=float)} to {max(distinct, key=float)}]"


def _shared(trials: Sequence[Trial], names: Sequence[str]) -> dict[str, Any]:
    if len(trials) < _MIN_FOR_SHARED:
        return {}
    everywhere = (name for name in names if all(name in trial.config for trial in trials))
    return {
        name: trials[0].config[name]
        for name in everywhere
        if len({wording.order(trial.config[name]) for trial in trials}) == 1
    }
