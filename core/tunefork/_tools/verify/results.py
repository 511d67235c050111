"""What `verify` finds. These records are plain data and hold no tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from ..._model.config import Config
from ..._model.result import JSON_VERSION, Checked, Status, plain

Stop = Literal["done", "budget", "interrupted"]

# A run that its budget ends must have checked so many shapes, or all. The first is one that tuning checks anyway.
_MIN_SHAPES = 10


@attrs.frozen(kw_only=True)
class Counterexample:
    """A config that fails, with the smallest shape at which it was seen to."""

    config: Config
    shape: Mapping[str, int]
    dtype: str | None
    status: Status
    """One of wrong, unstable, crash, timeout and launch_error."""
    error: str
    command: str
    """Repeats the failure: a shell command, or a Python call where the target or a setting was given as an object."""
    found_at: Mapping[str, int]
    """The shape before it was shrunk."""


@attrs.frozen(kw_only=True)
class Split:
    """A shape at which the configs disagree, with no reference and no sure majority to say which are right."""

    shape: Mapping[str, int]
    dtype: str | None
    reason: str
    command: str


@attrs.frozen(kw_only=True)
class Skipped:
    """A shape at which no answer could be checked, through no fault of any one config."""

    shape: Mapping[str, int]
    dtype: str | None
    reason: str


@attrs.frozen(kw_only=True)
class Unusable:
    """A config that did not compile, did not fit the device or was rejected, with the first shape where that was so."""

    config: Config
    shape: Mapping[str, int]
    dtype: str | None
    status: Status
    error: str


@attrs.frozen(kw_only=True)
class Verification:
    """The outcome of `verify`. Where shapes are counted, a shape counts once for each dtype."""

    name: str
    target: str | None = None
    seed: int = 0
    failures: tuple[Counterexample, ...] = ()
    """One for each config that fails."""
    splits: tuple[Split, ...] = ()
    skipped: tuple[Skipped, ...] = attrs.field(default=(), repr=lambda skipped: f"<{len(skipped)} shapes>")
    unusable: tuple[Unusable, ...] = attrs.field(default=(), repr=lambda unusable: f"<{len(unusable)} configs>")
    checked: Checked | None = None
    """What the outputs were compared with. None means that no answer was compared with anything."""
    left_out: tuple[str, ...] = ()
    """Outputs that were written but, at some shape, could not be checked."""
    configs_checked: int = 0
    configs_planned: int = 0
    sampled: bool = False
    """Whether the planned configs are only a sample of the space."""
    shapes_checked: int = 0
    shapes_planned: int = 0
    elapsed_s: float = 0.0
    stopped: Stop = "done"

    @property
    def verdict(self) -> Literal["passed", "failed", "inconclusive"]:
        """A run with no failure is inconclusive if it checked too few shapes, met a split or was interrupted."""
        if self.failures:
            return "failed"
        needed = min(_MIN_SHAPES, self.shapes_planned - len(self.skipped)) if self.stopped == "budget" else 1
        if self.splits or self.shapes_checked < max(1, needed) or self.stopped == "interrupted":
            return "inconclusive"
        return "passed"

    @property
    def ok(self) -> bool:
        """Whether answers were checked, and all were right."""
        return self.verdict == "passed"

    def to_dict(self) -> dict[str, Any]:
        """The outcome as strict JSON data, as `--json` prints it."""
        fields = attrs.asdict(self, recurse=False)
        for name in ("failures", "splits", "skipped", "unusable"):
            fields[name] = [attrs.asdict(record, recurse=False) for record in fields[name]]
        return {"version": JSON_VERSION, "ok": self.ok, "verdict": self.verdict, **plain(fields)}
