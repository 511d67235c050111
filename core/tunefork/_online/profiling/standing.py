"""Keeps how each of this process's kernels came by its configs, and makes that a line of a profile."""

from __future__ import annotations

import attrs

from ..._model.config import Config
from ..call import Call, Choice
from .results import KernelTime, State
from .shapes import calls_of

# A kernel whose keys differ in state gets the first of these.
_TELLING = ("guessed", "tunable", "tuned")


@attrs.frozen
class _Key:
    """One key of a kernel."""

    state: State
    config: Config
    times_us: tuple[float, float] | None
    """The baseline's and the winner's, if that baseline is what the program would have run."""


@attrs.define
class _Standing:
    """What is known of all the kernels that have one name."""

    keys: dict[str, _Key] = attrs.Factory(dict)
    autotuned: bool = True
    obstacle: str | None = None
    has_switched: bool = False
    """Whether a key has changed its config during the profile, so that not all of its launches had the winner."""


_STANDINGS: dict[str, _Standing] = {}


def note_choice(name: str, key: object, call: Call, choice: Choice) -> None:
    standing, result = _STANDINGS.setdefault(name, _Standing()), choice.result
    standing.autotuned &= not call.as_written
    state: State = "tuned" if result is not None else "tunable" if call.as_written else "guessed"
    times_us = None
    if result is not None and result.baseline.config == result.default:
        times_us = (result.baseline.time_us or 0, result.best.time_us or 0)
    earlier = standing.keys.get(at := repr((id(call.fn), key)))
    standing.has_switched |= earlier is not None and earlier.config != choice.config
    standing.keys[at] = _Key(state, choice.config, times_us)


def forget_switches() -> None:
    """A profile begins."""
    for standing in list(_STANDINGS.values()):
        standing.has_switched = False


def note_obstacle(name: str, why: str) -> None:
    _STANDINGS.setdefault(name, _Standing()).obstacle = why


def with_standing(line: KernelTime, function: str, out_of_reach: str | None) -> KernelTime:
    """The line of a kernel that an adapter knows, with what tuning has done for it."""
    standing = _STANDINGS.get(function, _Standing())
    line = attrs.evolve(line, function=function, shapes=calls_of(function))
    keys = list(standing.keys.values())
    if not keys:
        why = standing.obstacle or out_of_reach
        return attrs.evolve(line, state="left alone" if why else "tunable", why=why)
    state = min((key.state for key in keys), key=_TELLING.index)
    saved_us, pairs = None, [key.times_us for key in keys if key.times_us]
    # The profiler cannot tell which key a launch had, so each counts as equally frequent.
    if len(pairs) == len(keys) and standing.obstacle is None and not standing.has_switched:
        baseline_us, best_us = map(sum, zip(*pairs, strict=True))
        saved_us = line.time_us * (baseline_us / best_us - 1)
    line = attrs.evolve(line, keys=len(keys), winners=sum(key.state == "tuned" for key in keys))
    return attrs.evolve(line, state=state, saved_us=saved_us, autotuned=standing.autotuned)
