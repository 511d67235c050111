"""Follows the device's speed through a run by measuring one config, the yardstick, again and again."""

from __future__ import annotations

import statistics

# A change of more than this share is drift.
THRESHOLD = 0.03


class Drift:
    """The yardstick's times. Stretch `n` is the part of the run after `n` of them."""

    def __init__(self) -> None:
        self.marks_us: list[float] = []

    @property
    def stretch(self) -> int:
        return len(self.marks_us)

    def continue_with(self, first_us: float) -> None:
        """Change to another yardstick, measured just after the last mark, by scaling the marks to it."""
        self.marks_us = [mark * first_us / self.marks_us[-1] for mark in self.marks_us] or [first_us]

    def level_us(self) -> float:
        """The yardstick's usual time."""
        return statistics.median(self.marks_us)

    def factor(self, stretch: int, level_us: float) -> float:
        """How much slower than at `level_us` the device was during a stretch."""
        return statistics.fmean(self._bounds(stretch)) / level_us

    def touched(self, stretch: int) -> bool:
        """Whether the speed changed during a stretch, so that no one factor corrects it."""
        bounds = self._bounds(stretch)
        return max(bounds) > (1 + THRESHOLD) * min(bounds)

    def _bounds(self, stretch: int) -> list[float]:
        return self.marks_us[max(0, stretch - 1) : stretch + 1]
