"""Where a run's time went. Compiles overlap each other and the timing, so the clock and the work are kept apart."""

import math
import statistics
from collections.abc import Sequence

import attrs

from ..runs import Run

# `finished_s` is rounded to this.
_TICK_S = 1e-3
_OUTCOMES = {"ok": "Timed", "duplicate": "Duplicates"}


@attrs.frozen(kw_only=True)
class Spending:
    """Where one run's time went, both by the clock and as the work of compiling and sampling."""

    clock: Sequence[tuple[str, float]]
    """Spans that follow each other and add up to the run's time. Empty where that cannot be told."""
    resumed: bool
    compiles: Sequence[tuple[str, int, float]]
    """For each outcome, the number of compiles and the sum of their seconds."""
    median_compile_s: float | None
    longest_compile_s: float | None
    unrecorded: int
    """Failed configs that have no compile time, though they may have cost some."""
    samples: int
    sampled_s: float


def arrivals_s(run: Run) -> list[float] | None:
    """When each trial arrived, if all of them say."""
    known = [at for trial in run.result.trials if (at := trial.finished_s) is not None and 0 <= at < math.inf]
    return known if known and len(known) == len(run.result.trials) and not run.replayed else None


def spending(run: Run) -> Spending:
    result = run.result
    # A rejected config arrives before anything has started.
    arrived = [at for at, t in zip(arrivals_s(run) or (), result.trials, strict=False) if t.status != "rejected"]
    resumed = 0 < result.reused < len(result.trials) or max(arrived, default=0) > result.elapsed_s + _TICK_S
    clock = []
    if arrived and not resumed and 0 < result.elapsed_s < math.inf:
        clock = [
            ("Until the first trial", min(arrived)),
            ("First to last trial", max(arrived) - min(arrived)),
            ("After the last trial", max(0.0, result.elapsed_s - max(arrived))),
        ]
    by_outcome: dict[str, list[float]] = {}
    for trial in result.trials:
        if trial.compile_s is not None and 0 < trial.compile_s < math.inf:
            by_outcome.setdefault(_OUTCOMES.get(trial.status, "Failed"), []).append(trial.compile_s)
    every = [each for group in by_outcome.values() for each in group]
    samples_us = [sample for trial in result.trials for sample in trial.samples_us if 0 < sample < math.inf]
    return Spending(
        clock=clock,
        resumed=resumed,
        compiles=[(outcome, len(group), sum(group)) for outcome, group in by_outcome.items()],
        median_compile_s=statistics.median(every) if every else None,
        longest_compile_s=max(every, default=None),
        unrecorded=sum(t.compile_s is None and t.status not in ("rejected", *_OUTCOMES) for t in result.trials),
        samples=len(samples_us),
        sampled_s=sum(samples_us) / 1e6,
    )
