"""What `tunefork check` concludes about a record, and when a time counts as slower."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs

from ._result import Trial, plain
from .store._keys import to_json

if TYPE_CHECKING:
    from ._check_stores import Entry

Verdict = Literal["ok", "slower", "wrong", "failed", "skipped"]

# Between processes, a CPU's times move far more than its samples show.
GPU_TOLERANCE, CPU_TOLERANCE = 0.05, 0.25
# The cost of a launch on a GPU moves by this much with its place in the stream.
_FLOOR_US = 1.0
_STANDARD_ERRORS = 3
# For normal noise: from the median absolute deviation to the standard deviation, and on to the error of a median.
_SPREAD_TO_ERROR = 1.4826 * 1.2533
_PAUSES_S = (0.5, 1.0)


@attrs.frozen
class Outcome:
    record: Entry
    status: Verdict
    detail: str | None = None
    """The cause, or what was left unchecked, and the way to fix that."""
    times_us: tuple[float, ...] = ()
    """Each measurement. The last one decided."""
    limit_us: float | None = None
    checked: str | None = None
    changes: tuple[str, ...] = ()
    """What differs from the record: the source, the toolchain or the winner."""

    @property
    def stored_us(self) -> float:
        return self.record.result.best.time_us or math.nan

    @property
    def time_us(self) -> float | None:
        """The least of the measurements if all were too slow, and else the one that passed."""
        return (min(self.times_us) if self.status == "slower" else self.times_us[-1]) if self.times_us else None

    def to_dict(self) -> dict[str, Any]:
        record = self.record
        data: dict[str, Any] = plain(
            {
                **{name: getattr(record, name) for name in ("id", "kernel", "device")},
                "key": to_json(record.key),
                "config": to_json(record.result.best.config),
                **{name: getattr(self, name) for name in ("status", "detail", "checked", "changes")},
                **{name: getattr(self, name) for name in ("stored_us", "time_us", "limit_us", "times_us")},
            }
        )
        return data


def limit_us(record: Entry, now: Trial, tolerance: float | None) -> float:
    """The longest time that is no slowdown."""
    stored = record.result.best
    if tolerance is None:
        tolerance = CPU_TOLERANCE if record.result.device.kind == "cpu" else GPU_TOLERANCE
    noise_us = _STANDARD_ERRORS * math.hypot(_error_us(stored.samples_us), _error_us(now.samples_us))
    stored_us = stored.time_us or 0.0
    return stored_us + max(tolerance * stored_us, _FLOOR_US, noise_us)


def confirmed(measure: Callable[[], Outcome], pause: Callable[[float], object]) -> Outcome:
    """A slowdown must show three times, with pauses in which a passing disturbance can end."""
    outcome = measure()
    for seconds in _PAUSES_S:
        if outcome.status != "slower":
            break
        pause(seconds)
        earlier, outcome = outcome, measure()
        if outcome.status == "ok" and outcome.times_us and outcome.times_us[-1] > (earlier.limit_us or 0):
            # A disturbed measurement has a wide limit, which must not acquit what a quiet one accused.
            limit = min(earlier.limit_us or 0, outcome.limit_us or 0)
            outcome = attrs.evolve(outcome, status="slower", limit_us=limit)
        if outcome.times_us:
            outcome = attrs.evolve(outcome, times_us=(*earlier.times_us, *outcome.times_us))
    return outcome


def passed(outcomes: Sequence[Outcome], strict: bool) -> bool:
    """To have checked nothing is no success."""
    statuses = {outcome.status for outcome in outcomes}
    return "ok" in statuses and statuses <= ({"ok"} if strict else {"ok", "skipped"})


def _error_us(samples_us: Sequence[float]) -> float:
    """The standard error of the median. A few disturbed samples do not move it."""
    if not samples_us:
        return 0.0
    middle = statistics.median(samples_us)
    spread = statistics.median(abs(sample - middle) for sample in samples_us)
    return _SPREAD_TO_ERROR * spread / math.sqrt(len(samples_us))
