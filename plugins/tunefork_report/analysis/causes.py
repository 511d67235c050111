"""Failures, grouped by status and by their message with the amounts taken out."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from tunefork import Trial

from .. import wording

# The digits of a name, as in fp16 or sm_90, are part of the cause. So is a number that is a name, as in "exit code 3".
_NAMING = "".join(f"(?<!{word} )" for word in ("code", "errno", "error", "signal", "status"))
_NUMBER = re.compile(rf"(?<![\w.-]){_NAMING}(0x[0-9a-f]+|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?)", re.IGNORECASE)
_TEMPORARY_FILE = re.compile(r"(?<=/tmp)\w{8}\b")
_CUT_SHORT = "[...]"
# Fewer configs than this share values by chance.
_MIN_FOR_SHARED = 4


@attrs.frozen
class Cause:
    """One reason for which configs failed, with the trials that failed for it."""

    status: str
    summary: str
    """A number that varies is given as its range."""
    detail: str
    """The line that sets it apart from another cause with the same summary, if there is one."""
    trials: Sequence[Trial]
    shared: Mapping[str, Any]
    """The values that all of these configs have, of the parameters that varied in the run."""


def first_line(trial: Trial) -> str:
    return (trial.error or "").strip().partition("\n")[0].rstrip()


def causes(trials: Sequence[Trial], varied: Sequence[str]) -> list[Cause]:
    """The most frequent first."""
    groups: dict[tuple[object, ...], list[Trial]] = {}
    for trial in trials:
        if trial.status not in ("ok", "duplicate"):
            # Two lines of source may differ in nothing but a number.
            detail = _marked_source(trial) or tuple(_parts(_last_line(trial))[::2])
            groups.setdefault((trial.status, tuple(_parts(first_line(trial))[::2]), detail), []).append(trial)
    alike = Counter(key[:2] for key in groups)
    found = []
    for key, failed in groups.items():
        summary = _summary(list(map(first_line, failed))) or "no cause was recorded"
        detail = _marked_source(failed[0])
        if not detail and alike[key[:2]] > 1:
            detail = _summary(list(map(_last_line, failed)))
        found.append(Cause(failed[0].status, summary, detail, failed, _shared(failed, varied)))
    return sorted(found, key=lambda cause: -len(cause.trials))


def _marked_source(trial: Trial) -> str:
    """The line of source under which a compiler has put its last caret."""
    lines = [line.strip() for line in (trial.error or "").splitlines()]
    marked = [above for above, line in itertools.pairwise(lines) if line == "^"]
    return marked[-1] if marked else ""


def _last_line(trial: Trial) -> str:
    """Where a traceback, or the output of a worker that died, has the cause. Empty if the message has lost its end."""
    last = (trial.error or "").strip().partition("\n")[2].rpartition("\n")[2].strip()
    return "" if last.endswith(_CUT_SHORT) else last


def _parts(line: str) -> list[str]:
    """Text and numbers, in turns."""
    return _NUMBER.split(_TEMPORARY_FILE.sub("…", line))


def _summary(lines: Sequence[str]) -> str:
    return "".join(map(_span, zip(*map(_parts, lines), strict=True)))


def _span(spellings: Sequence[str]) -> str:
    if len(distinct := set(spellings)) == 1:
        return spellings[0]
    if any(each.lower().startswith("0x") for each in distinct):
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
