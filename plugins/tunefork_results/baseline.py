"""Judges candidates against the baseline of the device that measured them, by the rules of SHARK's tuner."""

import math
import statistics
from collections.abc import Iterable

import attrs

from tunefork import BaselineRun, Handler, Result, Trial
from tunefork.kit import columns, duration

from .output import show

_DRIFT_RATIO = 1.03


@attrs.frozen
class Ranked:
    trial: Trial
    speedup: float | None
    """The baseline's time divided by the candidate's. None with no valid baseline."""


@attrs.frozen
class Verdict:
    ranking: tuple[Ranked, ...]
    beat_baseline: bool
    drifted: dict[str, float]
    """For each device that slowed by more than 3%: its last baseline time over the mean of those before."""


@attrs.define(eq=False)
class Baseline(Handler):
    """Ranks by speed-up over each device's own baseline, warns of drift, and says if anything beat the baseline."""

    top: int = attrs.field(default=5, validator=attrs.validators.ge(0), metadata={"help": "rows to show; 0 for all"})
    prune: bool = attrs.field(default=False, metadata={"help": "rank nothing unless some config beats the baseline"})
    verdict: Verdict | None = attrs.field(default=None, init=False)

    def finish(self, result: Result) -> None:
        verdict = self.verdict = self._judge(result)
        lines = [
            f"warning: the baseline on {device} became {ratio - 1:.1%} slower during the run"
            for device, ratio in verdict.drifted.items()
        ]
        rows = [["#", "speed-up", "time", "device", "config"]]
        for rank, row in enumerate(verdict.ranking, 1):
            speedup = "-" if row.speedup is None else f"{row.speedup:.2f}x"
            trial = row.trial
            rows.append([str(rank), speedup, duration(trial.time_us or 0), trial.device or "-", str(trial.config)])
        lines += columns(rows) if verdict.ranking else []
        if not _valid(_runs(result)):
            lines.append("no valid baseline: ranked by raw time")
        else:
            lines.append("the baseline was beaten" if verdict.beat_baseline else "nothing beat the baseline")
        show(lines)

    def _judge(self, result: Result) -> Verdict:
        runs = _runs(result)
        by_device = {device: _valid(r for r in runs if r.device == device) for device in {r.device: 0 for r in runs}}
        means = {device: statistics.fmean(times) for device, times in by_device.items() if times}
        # All samples pooled, not the mean of the devices' means.
        pooled = statistics.fmean(_valid(runs)) if means else None
        ranking = []
        for trial in result.trials:
            # With noise, the baseline would beat itself half of the time.
            if trial.status == "ok" and trial.time_us and not (means and trial is result.baseline):
                baseline_us = means.get(trial.device or "", pooled)
                ranking.append(Ranked(trial, baseline_us and baseline_us / trial.time_us))
        ranking.sort(key=lambda row: -row.speedup if row.speedup else row.trial.time_us or 0)
        beaten = any(row.speedup is not None and row.speedup > 1 for row in ranking)
        drifted = {}
        for device in by_device:
            *before, last = (run for run in runs if run.device == device)
            if (earlier := _valid(before)) and (after := _valid([last])):
                mean_us = statistics.fmean(earlier)
                if after[0] > _DRIFT_RATIO * mean_us:
                    drifted[device] = after[0] / mean_us
        shown = [] if self.prune and not beaten else ranking[: self.top or None]
        return Verdict(tuple(shown), beaten, drifted)


def _runs(result: Result) -> tuple[BaselineRun, ...]:
    """A provider that reports no runs of the baseline still has its trial."""
    if result.baseline_runs or not result.ranked:
        return result.baseline_runs
    return (BaselineRun(result.baseline.device or "", result.baseline.time_us),)


def _valid(runs: Iterable[BaselineRun]) -> list[float]:
    return [run.time_us for run in runs if run.time_us is not None and 0 < run.time_us < math.inf]
