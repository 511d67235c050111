"""Weighs the times of a winner's real calls against the time that it won with. It sees only floats."""

from __future__ import annotations

from typing import Literal

from ..._model.result import Trial

Side = Literal["slower", "faster"]

# A sample is far off beyond this factor. A retimed winner has no noise of the program's in it, so less will do.
_SAMPLED_FACTOR, _RETIMED_FACTOR = 3.0, 2.0
# A smaller difference may be the cost of timing itself.
_SLACK_US = 10.0
# So many samples in a row make a suspicion. A warm-up or a lull is faster, and must not undo a winner for real work.
NEEDED: dict[Side, int] = {"slower": 5, "faster": 30}
MAX_SUSPICIONS, MAX_RETUNES = 4, 2


class Evidence:
    """What the samples of one key have shown in this process. Its monitor keeps it through all the key's winners."""

    def __init__(self, won_us: float) -> None:
        self.won_us = won_us
        self._factors = dict.fromkeys(NEEDED, _SAMPLED_FACTOR)
        self._side: Side | None = None
        self._in_a_row = self._suspicions = self._retunes = 0

    def add(self, least_us: float, most_us: float) -> None:
        """Take a sample, whose true time lies between these two."""
        side = _side_of(least_us, most_us, self.won_us, self._factors)
        self._side, self._in_a_row = side, self._in_a_row + 1 if side == self._side else 1

    @property
    def is_calm(self) -> bool:
        """Whether the latest sample, if any, was not far off."""
        return self._side is None

    @property
    def suspicion(self) -> Side | None:
        return self._side if self._side is not None and self._in_a_row >= NEEDED[self._side] else None

    @property
    def is_closed(self) -> bool:
        """Whether the key has had all the tries that it gets."""
        return self._suspicions >= MAX_SUSPICIONS or self._retunes >= MAX_RETUNES

    def dismiss(self) -> None:
        """The suspicion came from something else than data. That may well last, so the next must be stronger."""
        assert self._side is not None
        self._factors[self._side] *= 2
        self._side, self._suspicions = None, self._suspicions + 1

    def rebase(self, won_us: float) -> None:
        """The suspicion has led to a new search, whose winner took this long."""
        self.won_us, self._side = won_us, None
        self._suspicions, self._retunes = self._suspicions + 1, self._retunes + 1


def confirms(retimed: Trial, won_us: float, suspicion: Side) -> bool:
    """Whether the winner is far off even by itself. Other work can only add time, so one quick sample clears it."""
    assert retimed.time_us is not None
    least_us = min([retimed.time_us, *retimed.samples_us])
    return _side_of(least_us, retimed.time_us, won_us, dict.fromkeys(NEEDED, _RETIMED_FACTOR)) == suspicion


def _side_of(least_us: float, most_us: float, won_us: float, factors: dict[Side, float]) -> Side | None:
    if least_us > factors["slower"] * won_us + _SLACK_US:
        return "slower"
    return "faster" if factors["faster"] * most_us + _SLACK_US < won_us else None
