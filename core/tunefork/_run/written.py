"""The last word on a run whose default is the launch as written: that stays, unless another is right and faster."""

from __future__ import annotations

import statistics

import attrs

from .._model.problem import Problem
from .._model.result import Result, Trial

# A smaller gain, as a share or in microseconds, may well be a loss by another timer.
_LEAST_GAIN, _LEAST_GAIN_US = 0.02, 0.2


def favour_written(result: Result, problem: Problem) -> Result:
    """The result with every other config ruled out that nothing vouches for, and the default first unless beaten."""
    if not problem.as_written:
        return result
    written = next((trial for trial in result.ranked if trial.config == problem.default), None)
    is_judged = problem.check is False or result.checked is not None
    if not is_judged or result.stopped in ("error", "interrupted") or written is None:
        why = "its answer could not be compared with that of the launch as written"
        trials = (
            trial
            if trial.config == problem.default or not trial.time_us
            else Trial(trial.config, "rejected", error=why)
            for trial in result.trials
        )
        return attrs.evolve(result, trials=tuple(trials))
    if problem.purpose != "tune" or _beats(result.best, written):
        return result
    ranks = {trial.config: rank for rank, trial in enumerate(result.ranked, 2) if trial.final_rank}
    ranks[written.config] = 1
    return attrs.evolve(result, trials=tuple(attrs.evolve(t, final_rank=ranks.get(t.config)) for t in result.trials))


def _beats(rival: Trial, written: Trial) -> bool:
    """Whether it is faster by the least gain, and three in four of its samples are faster than the other's median."""
    rival_us, written_us = rival.time_us or 0, written.time_us or 0
    if written_us - rival_us < max(_LEAST_GAIN * written_us, _LEAST_GAIN_US):
        return False
    median_us = statistics.median(written.samples_us or [written_us])
    return 4 * sum(sample < median_us for sample in rival.samples_us) >= 3 * len(rival.samples_us)
