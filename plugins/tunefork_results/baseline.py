"""The `baseline` handler, which ranks configs against their own device's baseline by the rules of SHARK's tuner."""

import math
import statistics
from collections.abc import Iterable, Mapping

import attrs

from tunefork import BaselineRun, Handler, Result, Trial
from tunefork.kit import duration, table_lines

from .output import show

_DRIFT_RATIO = 1.03


@attrs.frozen
class Ranked:
    """One row of the ranking."""

    trial: Trial
    speedup: float | None
    """The baseline's time divided by the candidate's. None with no valid baseline."""


@attrs.frozen
class Verdict:
    """What the handler made of one result. It stays on the handler as `verdict`, for programs to read."""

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
        verdict = self.verdict = self._rank(result)
        lines = [
            f"warning: the baseline on {device} became {ratio - 1:.1%} slower during the run"
            for device, ratio in verdict.drifted.items()
        ]
        # Without a usable default, the baseline is whatever was tried first, and to beat it is no gain to anyone.
        is_default = bool(result.ranked) and result.baseline.config == result.default
        rows = [["#", "speed-up" if is_default else "vs. first", "time", "device", "config"]]
        for rank, row in enumerate(verdict.ranking, 1):
            speedup = "-" if row.speedup is None else f"{row.speedup:.2f}x"
            trial = row.trial
            rows.append([str(rank), speedup, duration(trial.time_us or 0), trial.device or "-", str(trial.config)])
        if verdict.ranking:
            lines += table_lines(rows)
        if not _valid(_runs(result)):
            lines.append("no valid baseline: ranked by raw time")
        else:
            lines.append("the baseline was beaten" if verdict.beat_baseline else "nothing beat the baseline")
            if not is_default:
                lines.append("the baseline is only the first usable config: to measure a gain, give a usable default")
        show(lines)

    def _rank(self, result: Result) -> Verdict:
        runs = _runs(result)
        by_device: dict[str, list[BaselineRun]] = {}
        for run in runs:
            by_device.setdefault(run.device, []).append(run)
        means = {device: statistics.fmean(_valid(own)) for device, own in by_device.items() if _valid(own)}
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
        shown = [] if self.prune and not beaten else ranking[: self.top or None]
        return Verdict(tuple(shown), beaten, _drifted(by_device))


def _drifted(by_device: Mapping[str, list[BaselineRun]]) -> dict[str, float]:
    drifted = {}
    for device, runs in by_device.items():
        earlier, last = _valid(runs[:-1]), _valid(runs[-1:])
        if earlier and last:
            mean_us = statistics.fmean(earlier)
            if last[0] > _DRIFT_RATIO * mean_us:
                drifted[device] = last[0] / mean_us
    return drifted


def _runs(result: Result) -> tuple[BaselineRun, ...]:
    """A provider that reports no runs of the baseline still has its trial."""
    if result.baseline_runs or not result.ranked:
        return result.baseline_runs
    return (BaselineRun(result.baseline.device or "", result.baseline.time_us),)


def _valid(runs: Iterable[BaselineRun]) -> list[float]:
    return [run.time_us for run in runs if run.time_us is not None and 0 < run.time_us < math.inf]
