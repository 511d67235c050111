"""When to stop sampling a config. All of it works on plain floats."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

FIRST_SAMPLES = 3
# A config whose best sample is this many times the leader's time cannot win.
LOSER_RATIO = 1.25
# Screening ends when the median is known to within this share, or at one of the limits below.
PRECISION = 0.02
MAX_SAMPLES = 48
MAX_SAMPLED_US = 20_000.0
# A sample this many times the median was disturbed.
_OUTLIER_RATIO = 1.5


def steady_mean(samples_us: Sequence[float]) -> float:
    """The mean of the undisturbed samples.

    On a GPU the cost of a launch cycles by about 1 us over every eight launches. A mean over a cycle holds still, where
    a median jumps between its levels.
    """
    limit_us = _OUTLIER_RATIO * statistics.median(samples_us)
    return statistics.fmean(sample for sample in samples_us if sample <= limit_us)


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """A 95% confidence interval for the median, from order statistics, so for any distribution.

    With fewer than six values even their whole range falls short of 95%, and that range is returned.
    """
    ordered, count = sorted(values), len(values)
    outside, tail = 0, 1
    while 40 * (tail + math.comb(count, outside + 1)) <= 2**count:
        outside += 1
        tail += math.comb(count, outside)
    return ordered[outside], ordered[count - 1 - outside]


def samples_wanted(samples_us: Sequence[float], leader_us: float | None) -> int:
    """How many more samples to take of a config. `leader_us` is the time of the best config that passed its check."""
    count = len(samples_us)
    if count < FIRST_SAMPLES:
        return FIRST_SAMPLES - count
    if leader_us is not None and min(samples_us) > LOSER_RATIO * leader_us:
        return 0
    if count >= MAX_SAMPLES or sum(samples_us) >= MAX_SAMPLED_US:
        return 0
    low, high = median_interval(samples_us)
    if count >= 6 and high - low <= 2 * PRECISION * statistics.median(samples_us):
        return 0
    return min(count, MAX_SAMPLES - count)
