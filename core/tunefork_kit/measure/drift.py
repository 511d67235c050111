"""Follows the device's speed through a run by measuring one config, the baseline, again and again."""

from __future__ import annotations

import statistics

# A change of more than this share is drift.
THRESHOLD = 0.03
# Clocks and heat change a speed by less than this factor. More is other work on the device, which hits samples at
# random, so that no factor describes it.
MAX_FACTOR = 2.0


def correctable(factor: float) -> bool:
    return abs(factor - 1) > THRESHOLD / 2 and 1 / MAX_FACTOR < factor < MAX_FACTOR


class Drift:
    """The baseline's times. Stretch `n` is the part of the run after `n` of them."""

    def __init__(self) -> None:
        self.marks_us: list[float] = []

    @property
    def stretch(self) -> int:
        return len(self.marks_us)

    def continue_with(self, first_us: float) -> None:
        """Change to another baseline, measured just after the last mark, by scaling the marks to it."""
        self.marks_us = [mark * first_us / self.marks_us[-1] for mark in self.marks_us] or [first_us]

    def swing(self) -> float:
        """The baseline's longest time over its shortest."""
        return max(self.marks_us, default=1) / min(self.marks_us, default=1)

    def level_us(self) -> float:
        """The baseline's usual time."""
        return statistics.median(self.marks_us)

    def factor(self, stretch: int, level_us: float) -> float:
        """How much slower than at `level_us` the device was during a stretch."""
        return statistics.fmean(self._bounds(stretch)) / level_us

    def touched(self, stretch: int) -> bool:
        """Whether no one factor corrects a stretch: the speed changed during it, or was far from the best seen."""
        bounds = self._bounds(stretch)
        return max(bounds) > min((1 + THRESHOLD) * min(bounds), MAX_FACTOR * min(self.marks_us))

    def _bounds(self, stretch: int) -> list[float]:
        return self.marks_us[max(0, stretch - 1) : stretch + 1]
