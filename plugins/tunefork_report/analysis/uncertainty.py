"""How well a trial's time is known, and whether two times differ by more than that."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from tunefork import Trial

# With fewer, even the whole range of the samples holds the median less than 95% of the time.
MIN_SAMPLES = 6


@attrs.frozen
class Estimate:
    """A trial's time, with its samples and, if they are enough, a 95% interval."""

    time_us: float
    samples_us: Sequence[float] = ()
    interval_us: tuple[float, float] | None = None


def estimate(trial: Trial) -> Estimate:
    """A 95% interval for the median of the samples, by order statistics, which hold for any distribution.

    The reported time is corrected for drift and the samples are not, so the interval is widened to hold that time.
    """
    assert trial.time_us is not None
    samples = sorted(sample for sample in trial.samples_us if 0 < sample < math.inf)
    if (size := len(samples)) < MIN_SAMPLES:
        return Estimate(trial.time_us, samples)
    steps = np.arange(size // 2)
    chances = np.exp(np.cumsum([-size * math.log(2), *np.log((size - steps) / (steps + 1))]))
    outside = int(np.searchsorted(np.cumsum(chances), 0.025)) - 1
    low, high = samples[outside], samples[-1 - outside]
    return Estimate(trial.time_us, samples, (min(low, trial.time_us), max(high, trial.time_us)))


def ratio_range(over: Estimate, under: Estimate) -> tuple[float, float] | None:
    """The least and the greatest ratio that the two intervals allow."""
    if over.interval_us is None or under.interval_us is None:
        return None
    return over.interval_us[0] / under.interval_us[1], over.interval_us[1] / under.interval_us[0]
