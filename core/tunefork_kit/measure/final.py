"""The final: the best configs take turns, round after round, until the order at the top is settled."""

from __future__ import annotations

import statistics
from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from .sampling import median_interval

K = TypeVar("K", bound=Hashable)

# Six rounds are the fewest that give a 95% interval.
CONFIDENT_ROUNDS = 6
MAX_ROUNDS = 60
# Before that, a finalist rests only if it lost each round by more than its results vary.
_FEWEST_ROUNDS = 3
# The final ends when, with 95% confidence, no rival is faster than the leader by more than this share.
MARGIN = 0.01
# Within this share of the leader, and not surely slower, is a tie.
TIE = 0.003


class Final(Generic[K]):
    """Each finalist's time in each round. Only times of one round are compared, so slow drift cancels."""

    def __init__(self) -> None:
        self._rounds: list[dict[K, float]] = []
        self.resting: set[K] = set()
        """Those that are surely slower than the leader, and need no turns while it leads."""

    @property
    def rounds(self) -> int:
        return len(self._rounds)

    def add_round(self, times_us: Mapping[K, float]) -> None:
        """A finalist that is missing from a round, and is not resting, has left the final."""
        staying = {*times_us, *self.resting}
        if self._rounds and self._rounds[0].keys() - staying:  # It may be the one that the others rest behind.
            self.resting.clear()
        self._rounds.append(dict(times_us))
        self._rounds = [{key: times[key] for key in times if key in staying} for times in self._rounds]
        if self.rounds >= _FEWEST_ROUNDS and times_us:
            times = self.times_us()
            leader = min(times, key=times.__getitem__)
            self.resting = {key for key in times if self._surely_slower(key, leader)}

    def times_us(self) -> dict[K, float]:
        """Each finalist's median, after every round is scaled to the level of the typical one."""
        if not self._rounds or not (keys := self._rounds[0]):
            return {}
        # Only rounds that all took part in tell how the finalists compare on the same level.
        whole = [times for times in self._rounds if len(times) == len(keys)]
        plain = {key: statistics.median(times[key] for times in whole) for key in keys}
        levels = [
            (times, statistics.median(times[key] / plain[key] for key in times)) for times in self._rounds if times
        ]
        return {key: statistics.median(times[key] / level for times, level in levels if key in times) for key in keys}

    def settled(self) -> bool:
        if self.rounds < CONFIDENT_ROUNDS:
            return False
        times = self.times_us()
        if self.rounds >= MAX_ROUNDS or not times:
            return True
        leader = min(times, key=times.__getitem__)
        return all(self._least_ratio(key, leader) >= 1 - MARGIN for key in times)

    def order(self, precedence: Mapping[K, int]) -> list[K]:
        """The finalists, fastest first. Among those tied with the fastest, the lowest precedence wins."""
        times = self.times_us()
        order = sorted(times, key=lambda key: (times[key], precedence[key]))
        tied = [
            key for key in order if times[key] <= times[order[0]] * (1 + TIE) and self._least_ratio(key, order[0]) <= 1
        ]
        return [*sorted(tied, key=precedence.__getitem__), *(key for key in order if key not in tied)]

    def _surely_slower(self, key: K, leader: K) -> bool:
        ratios = self._ratios(key, leader)
        low, high = median_interval(ratios)
        doubt = high - low if len(ratios) < CONFIDENT_ROUNDS else 0.0
        return low - doubt > 1 + MARGIN

    def _least_ratio(self, key: K, leader: K) -> float:
        return median_interval(self._ratios(key, leader))[0]

    def _ratios(self, key: K, leader: K) -> list[float]:
        return [times[key] / times[leader] for times in self._rounds if key in times and leader in times]
