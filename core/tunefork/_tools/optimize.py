"""The arithmetic of `tunefork optimize`: how its budget is shared out, and what its runs show."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import attrs

from .._online.profiling.results import Profile
from .._text import duration

# In less time than this, a search would hardly get past its first compiles.
LEAST_BUDGET_S = 1.0
# Student's t for an interval of 95%, from 2 pairs of runs up.
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)
MAX_PAIRS = len(_T) + 1
# Runs did other work if the launches that only some of them made are more than this share, by number or by time.
_LAUNCH_TOLERANCE = 0.01


def share_out(budget_s: float, profile: Profile, widen: bool) -> dict[str, float]:
    """The seconds for each key of each kernel, in proportion to its GPU time.

    Kernels whose part would be too small get none, and the others get theirs.
    """
    times_us, keys = Counter[str](), Counter[str]()
    for line in profile.kernels:
        if line.function and line.keys and (line.state == "tunable" or (widen and line.autotuned)):
            times_us[line.function] += math.ceil(line.time_us)
            keys[line.function] = line.keys
    names = sorted(times_us, key=lambda name: times_us[name] / keys[name], reverse=True)
    while names:
        total_us = sum(times_us[name] for name in names) or 1
        budgets = {name: budget_s * times_us[name] / total_us / keys[name] for name in names}
        if len(names) == 1 or budgets[names[-1]] >= LEAST_BUDGET_S:
            return budgets
        names.pop()
    return {}


@attrs.frozen
class Change:
    """What tuning did to a command's GPU time. The runs before and after it were made in pairs."""

    before: Sequence[Profile]
    after: Sequence[Profile]

    @property
    def share(self) -> float:
        """The mean over the pairs. It is negative for less time."""
        return statistics.fmean(self._shares())

    @property
    def uncertainty(self) -> float:
        """Half the width of its 95% confidence interval."""
        shares = self._shares()
        return _T[len(shares) - 2] * statistics.stdev(shares) / math.sqrt(len(shares))

    @property
    def is_comparable(self) -> bool:
        return self.obstacle is None

    @property
    def is_slower(self) -> bool:
        return self.is_comparable and self.share > self.uncertainty

    @property
    def obstacle(self) -> str | None:
        """Why the runs do not show what tuning has changed."""
        counts = [sum(line.calls for line in run.kernels) for run in (*self.before, *self.after)]
        if max(counts) - min(counts) > _LAUNCH_TOLERANCE * max(counts) or self._uneven_share() > _LAUNCH_TOLERANCE:
            return "the runs did not launch the same work"
        guessed = _guessed(self.after[0]) - _guessed(self.before[0])
        return f"{min(guessed)} found no stored winner and ran with a guess" if guessed else None

    def mean_us(self, name: str | None = None) -> tuple[float, float]:
        """The time of one kernel, or of all, before and after."""

        def mean(runs: Sequence[Profile]) -> float:
            return sum(line.time_us for run in runs for line in run.kernels if name in (None, line.name)) / len(runs)

        return mean(self.before), mean(self.after)

    def sentence(self) -> str:
        before, after = map(duration, self.mean_us())
        figures = f"{self.share:+.1%}, give or take {self.uncertainty:.1%} (95%, {len(self.before)} pairs of runs)"
        if not self.is_comparable:
            verdict = f"{self.obstacle}, so no change can be stated"
        elif abs(self.share) <= self.uncertainty:
            verdict = f"no measurable change: {figures}"
        else:
            verdict = f"{'faster' if self.share < 0 else 'slower'}: {figures}"
        return f"GPU time was {before}, and is {after}; {verdict}"

    def to_dict(self) -> dict[str, Any]:
        return {
            "before_us": [run.time_us for run in self.before],
            "after_us": [run.time_us for run in self.after],
            "change": self.share if self.is_comparable else None,
            "uncertainty": self.uncertainty if self.is_comparable else None,
        }

    def _uneven_share(self) -> float:
        """The share of the time that went to launches which not every run made."""
        runs = [*self.before, *self.after]
        calls, times_us = defaultdict[str, list[int]](lambda: [0] * len(runs)), defaultdict[str, float](float)
        shared = set.intersection(*({line.name for line in run.kernels} for run in runs))
        for position, run in enumerate(runs):
            for line in run.kernels:
                name = line.name if line.name in shared else ""  # A binary's name may hold its config.
                calls[name][position] += line.calls
                times_us[name] += line.time_us
        uneven_us = sum((max(each) - min(each)) * times_us[name] / sum(each) for name, each in calls.items())
        return uneven_us / (self.mean_us()[0] or 1)

    def _shares(self) -> list[float]:
        """All over one time, as a mean of each pair's own ratio would lean towards "slower" on a noisy device."""
        usual_us = self.mean_us()[0] or 1
        return [(a.time_us - b.time_us) / usual_us for b, a in zip(self.before, self.after, strict=True)]


def _guessed(profile: Profile) -> set[str]:
    return {line.short_name for line in profile.kernels if line.state == "guessed"}
