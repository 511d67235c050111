"""Measures how much rounding alone can move a call's outputs, by moving its inputs a little."""

from __future__ import annotations

from ..failure import Failure
from . import data
from .observer import Candidate, Observer
from .tolerance import Tolerance

_ANY_ERROR = Tolerance(in_play=10.0)


def sensitivity(observer: Observer, candidate: Candidate, inputs: list[str], share: float) -> dict[str, float]:
    """For each output, its worst move when each input moves by `share`. One that changes beyond measure is left out."""
    moves = {}
    try:
        before = observer.keep(observer.observe(candidate))
        with observer.altered(data.changes(inputs, data.jittered(share))):
            after = observer.observe(candidate)
            for name, kept in before.items():
                if name in after and not kept.mismatch(after[name], _ANY_ERROR):
                    moves[name] = max((each.worst for each in kept.deviations.values()), default=0.0)
    except Failure:
        return {}
    return moves
