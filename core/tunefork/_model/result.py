"""What a run produces. These records are plain data and hold no tensors."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import attrs

from .._errors import TuneforkError, first_line
from .._html import result_html
from .config import Config, as_config
from .device import Device

Status = Literal[
    "ok", "rejected", "duplicate", "compile_error", "launch_error", "timeout", "crash", "wrong", "unstable"
]

FAULTY = ("wrong", "unstable")
"""The statuses of a config that ran and failed the check."""
UNSAFE = (*FAULTY, "crash")
"""Those, and that of a config which has ruined its process."""

Checked = Literal["reference", "vote", "bits"]

JSON_VERSION = 1


def _floats(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(map(float, values))


@attrs.frozen
class Trial:
    """What became of one config."""

    config: Config = attrs.field(converter=as_config)
    status: Status = attrs.field(validator=attrs.validators.in_(get_args(Status)))
    time_us: float | None = attrs.field(default=None, converter=attrs.converters.optional(float))
    """Set for `ok`, and for `duplicate`, where it is the time of the config that was measured."""
    samples_us: tuple[float, ...] = attrs.field(default=(), converter=_floats, kw_only=True)
    error: str | None = attrs.field(default=None, kw_only=True)
    """The cause of any status but `ok`. Its first line stands alone."""
    timer: str | None = attrs.field(default=None, kw_only=True)
    device: str | None = attrs.field(default=None, kw_only=True)
    """Which device measured it, such as "cuda:0"."""
    compile_s: float | None = attrs.field(default=None, kw_only=True)
    metrics: Mapping[str, float] = attrs.field(factory=dict, kw_only=True, hash=False)
    derived: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True, hash=False)
    """The arguments that heuristics added to the config for this call."""
    final_rank: int | None = attrs.field(default=None, kw_only=True)
    """Its rank in the provider's final, from 1. Trials that have one rank ahead of all others."""
    finished_s: float | None = attrs.field(default=None, kw_only=True, eq=False, repr=False)
    """When the config's first trial arrived, in seconds of search. The loop fills it in."""

    def __attrs_post_init__(self) -> None:
        if self.status == "ok" and (self.time_us is None or not 0 < self.time_us < math.inf):
            raise ValueError(f"an ok trial needs a positive, finite time_us, not {self.time_us}")

    def cost(self, objective: str | None = None) -> float | None:
        """Its time, or the metric `objective`. None if it failed or lacks that metric."""
        if self.time_us is None or objective is None:
            return self.time_us
        return value if math.isfinite(value := self.metrics.get(objective, math.nan)) else None

    def to_dict(self) -> dict[str, Any]:
        """The trial as strict JSON data."""
        return {field.name: plain(getattr(self, field.name)) for field in attrs.fields(Trial)}


@attrs.frozen
class BaselineRun:
    """One measurement of the baseline. Several, spread over a run, show drift."""

    device: str
    time_us: float | None
    """None if the measurement failed."""


@attrs.frozen(kw_only=True)
class Findings:
    """What a provider learned about the run as a whole. A later one replaces an earlier one."""

    checked: Literal["reference", "vote", "bits"] | None = None
    """What the outputs were compared with. None means that the winner is unchecked."""
    left_out: tuple[str, ...] = ()
    """Outputs that were written but could not be checked. "return" is the return value."""
    tied: tuple[str, ...] = ()
    """Those of them on which a vote was undecided, and which cannot be scratch. Some config is wrong there."""
    hooked: bool = False
    """Whether configs have a step before each launch, such as Triton's `pre_hook`, that their values do not show."""
    idle: bool = False
    """Whether every config's grid was empty. Such a run says nothing of other calls, and is not stored."""
    peer_us: float | None = None
    tensor_bytes: float | None = None
    """The size of the arrays that a call takes and returns, as an estimate of the bytes that it moves."""
    ceiling_gb_s: float | None = None
    """The measured rate of a large copy on the device, counting what it reads and what it writes."""
    ceiling_tflop_s: float | None = None
    """The measured rate of a large matrix product on the device, in the call's dtype."""
    baseline_runs: tuple[BaselineRun, ...] = ()
    notes: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Result:
    """A run: its setting, and its trials in the order tried."""

    name: str
    device: Device
    shape: Mapping[str, int] = attrs.Factory(dict)
    dtype: str | None = None
    target: str | None = None
    """The target that made the arguments, if it was given by name."""
    provider: str = ""
    strategy: str = ""
    heuristics: tuple[str, ...] = ()
    space_size: int = 0
    default: Config | None = None
    budget_s: float | None = None
    max_trials: int | None = None
    seed: int = 0
    objective: str | None = None
    """The metric that was minimised, or None for time."""
    flops: float | None = None
    bytes_moved: float | None = None
    trials: tuple[Trial, ...] = attrs.field(default=(), repr=lambda trials: f"<{len(trials)} trials>")
    reused: int = 0
    """How many of the trials came from the store. If all did, nothing ran, and `elapsed_s` is the stored run's."""
    elapsed_s: float = 0.0
    stopped: Literal["done", "budget", "max_trials", "interrupted", "error"] = "done"
    checked: Literal["reference", "vote", "bits"] | None = None
    left_out: tuple[str, ...] = ()
    tied: tuple[str, ...] = ()
    hooked: bool = False
    idle: bool = False
    peer_us: float | None = None
    tensor_bytes: float | None = None
    ceiling_gb_s: float | None = None
    ceiling_tflop_s: float | None = None
    baseline_runs: tuple[BaselineRun, ...] = attrs.field(default=(), repr=False)
    notes: tuple[str, ...] = ()
    snippet: str | None = None
    """The winner as source code, to paste."""

    @property
    def ranked(self) -> tuple[Trial, ...]:
        """The `ok` trials, best first. Time breaks a tie in the objective, and equal times keep the order tried."""
        usable = (trial for trial in self.trials if trial.status == "ok" and trial.cost(self.objective) is not None)
        by_time = sorted(usable, key=lambda trial: (trial.final_rank or math.inf, trial.time_us))
        return tuple(sorted(by_time, key=lambda trial: trial.metrics[self.objective] if self.objective else 0))

    @property
    def best(self) -> Trial:
        """The winner. With no usable config this raises `TuningError`."""
        if not (ranked := self.ranked):
            raise TuningError(self)
        return ranked[0]

    @property
    def baseline(self) -> Trial:
        """The first usable config, which is `default=` if that was given and works."""
        return next((trial for trial in self.trials if trial.status == "ok"), None) or self.best

    @property
    def speedup(self) -> float:
        """The baseline's time divided by the winner's."""
        baseline_us, best_us = self.baseline.time_us, self.best.time_us
        assert baseline_us is not None
        assert best_us is not None
        return baseline_us / best_us

    def to_dict(self) -> dict[str, Any]:
        """The result as strict JSON data, as `--json` prints it."""
        usable = bool(self.ranked)
        return {
            "version": JSON_VERSION,
            "best": self.best.to_dict() if usable else None,
            "baseline": self.baseline.to_dict() if usable else None,
            "speedup": plain(self.speedup) if usable and self.baseline.config == self.default else None,
            **{field.name: plain(getattr(self, field.name)) for field in attrs.fields(Result)},
        }

    def _repr_html_(self) -> str:
        return result_html(self)


def plain(value: Any) -> Any:
    """A value as strict JSON data. What JSON cannot hold becomes its text."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, (int, str)):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, Trial | Device | BaselineRun):
        return plain(attrs.asdict(value, recurse=False))
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return plain(value.item())
    return str(value)


_MAX_CAUSES = 4


class TuningError(TuneforkError):
    """No config was usable. The message sums up the causes."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    @property
    def trials(self) -> tuple[Trial, ...]:
        return self.result.trials

    def __str__(self) -> str:
        if measured := [trial for trial in self.trials if trial.status == "ok"]:
            metrics = ", ".join(dict.fromkeys(["time", *(name for trial in measured for name in trial.metrics)]))
            return f"no trial has the objective {self.result.objective!r}: choose from {metrics}"
        causes = Counter((trial.status, first_line(trial.error or "")) for trial in self.trials)
        parts = [f"{count} {status} ({cause})" for (status, cause), count in causes.most_common(_MAX_CAUSES)]
        if others := Counter(status for (status, _), n in causes.most_common()[_MAX_CAUSES:] for _ in range(n)):
            parts += [f"{count} more {status}" for status, count in others.items()]
        summary = "; ".join(parts) or f"nothing was tried (stopped: {self.result.stopped})"
        return f"no usable config for {self.result.name}: {summary}"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. `result` holds the trials so far, and the handlers have received it."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result
