"""What a report is made from: results, with what is known of where they came from."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

import attrs

from tunefork import Config, Result, Stored, Sweep, Trial

from . import wording

# Configs may be ragged. Past this many names, the rarest share one column and are not analysed.
MAX_PARAMETERS = 40


@attrs.frozen(eq=False, slots=False)
class Run:
    """One result as the report sees it, with its stored record if it came from a store."""

    result: Result
    stored: Stored | None = None
    covered: tuple[Config | None, float] | None = None
    """The config that a sweep's cover has for this shape, and by what share it is slower than the best."""

    @property
    def kernel(self) -> str:
        return self.stored.kernel if self.stored else self.result.name

    @property
    def device(self) -> str:
        return self.result.device.name or self.result.device.kind

    @property
    def finished(self) -> datetime | None:
        return self.stored.finished if self.stored else None

    @cached_property
    def call(self) -> Mapping[str, Any]:
        """What tells it from the other runs of its kernel."""
        if self.stored and (key := self.stored.key):
            # A kernel may have dozens of tensors, so their dtypes are summed up.
            dtypes = {name: str(value) for name, value in key.items() if name.rpartition(".")[2] == "dtype"}
            rest = {name: value for name, value in key.items() if name not in dtypes}
            return {**rest, "dtype": "/".join(dict.fromkeys(dtypes.values()))} if dtypes else rest
        return {**self.result.shape, **({"dtype": self.result.dtype} if self.result.dtype else {})}

    @property
    def replayed(self) -> bool:
        """Whether nothing ran, so that its clock says nothing of tuning."""
        name = self.result.provider.partition(":")[0].rpartition("/")[2]
        return name == "replay" or self.result.device.kind == "recorded"

    @cached_property
    def ranked(self) -> tuple[Trial, ...]:
        return self.result.ranked

    @property
    def best(self) -> Trial | None:
        return self.ranked[0] if self.ranked else None

    @cached_property
    def default(self) -> Trial | None:
        """The trial of what the user would have run: `default=`, or the launch as written. None if none was usable."""
        result = self.result
        return result.baseline if self.ranked and result.baseline.config == result.default else None

    @cached_property
    def speedup(self) -> float | None:
        """Over the default alone. Any other baseline is just the config that the search happened to try first."""
        return self.result.speedup if self.default else None

    @cached_property
    def costs(self) -> Sequence[float | None]:
        """Each trial's time or objective. None for a failure."""
        objective, trials = self.result.objective, self.result.trials
        return [wording.finite(t.cost(objective)) if t.status in ("ok", "duplicate") else None for t in trials]

    @cached_property
    def best_cost(self) -> float | None:
        return None if self.best is None else self.best.cost(self.result.objective)

    @cached_property
    def parameters(self) -> list[str]:
        return commonest(trial.config for trial in self.result.trials)


def commonest(mappings: Iterable[Mapping[str, Any]], limit: int = MAX_PARAMETERS) -> list[str]:
    """The most frequent names, in the order first seen."""
    seen = Counter(name for mapping in mappings for name in mapping)
    kept = dict(seen.most_common(limit))
    return [name for name in seen if name in kept]


def runs_of(sweep: Sweep) -> list[Run]:
    if sweep.cover is None:
        return [Run(result) for result in sweep.results]
    covered = zip(sweep.cover.choices, sweep.cover.losses, strict=True)
    return [Run(result, covered=each) for result, each in zip(sweep.results, covered, strict=True)]


def families(runs: Iterable[Run]) -> list[list[Run]]:
    """The runs that may be compared: one kernel, source, device, toolchain and objective. Small sizes first."""
    found: dict[tuple[str, ...], list[Run]] = {}
    for run in runs:
        edition = (run.stored.source, run.stored.toolchain) if run.stored else ()
        found.setdefault((run.kernel, run.device, run.result.objective or "", *edition), []).append(run)
    return [
        sorted(found[key], key=lambda run: [(name, wording.order(value)) for name, value in run.call.items()])
        for key in sorted(found)
    ]


def labels(family: Sequence[Run]) -> list[str]:
    """For each run, only the parts of its call that set it apart."""
    names = commonest(run.call for run in family)
    varying = [name for name in names if len({str(run.call.get(name)) for run in family}) > 1]
    short = [wording.pairs({name: run.call[name] for name in varying or names if name in run.call}) for run in family]
    repeats = Counter(short)
    return [
        label if label and repeats[label] == 1 else f"{label} ({run.stored.id if run.stored else f'run {at}'})".strip()
        for at, (run, label) in enumerate(zip(family, short, strict=True), 1)
    ]
