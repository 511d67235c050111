"""What `tunefork check` concludes about a record, and when a time counts as slower."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, Literal

import attrs

from ..._model.result import Trial, plain
from ..._model.stored import Stored
from ..._store.keys import to_json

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
    """The verdict on one record, with the times behind it. A recheck makes one for each record, to be printed."""

    record: Stored
    status: Verdict
    detail: str | None = None
    """The cause, or what was left unchecked, and the way to fix that."""
    times_us: tuple[float, ...] = ()
    limit_us: float | None = None
    checked: str | None = None
    changes: tuple[str, ...] = ()
    """What differs from the record: the source, the toolchain or the winner."""

    @property
    def stored_us(self) -> float:
        return self.record.result.best.time_us or math.nan

    @property
    def time_us(self) -> float | None:
        return min(self.times_us, default=None)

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


def tolerated_us(record: Stored, tolerance: float | None) -> float:
    """The longest time that passes without a second measurement."""
    if tolerance is None:
        tolerance = CPU_TOLERANCE if record.result.device.kind == "cpu" else GPU_TOLERANCE
    stored_us = record.result.best.time_us or 0.0
    return stored_us + max(tolerance * stored_us, _FLOOR_US)


def limit_us(record: Stored, now: Trial, tolerance: float | None) -> float:
    """The longest time that is no slowdown, given the noise in both sets of samples."""
    stored = record.result.best
    noise_us = _STANDARD_ERRORS * math.hypot(_error_us(stored.samples_us), _error_us(now.samples_us))
    return max(tolerated_us(record, tolerance), (stored.time_us or 0.0) + noise_us)


def confirmed(measure: Callable[[], Outcome], tolerance: float | None, pause: Callable[[float], object]) -> Outcome:
    """Measures up to three times, with pauses in which a passing disturbance can end.

    The least time is held to the least limit, so a disturbed measurement can neither fail a record nor pass it.
    """
    outcomes = [measure()]
    for seconds in _PAUSES_S:
        if (outcomes[-1].time_us or 0) <= tolerated_us(outcomes[-1].record, tolerance):
            break
        pause(seconds)
        outcomes.append(measure())
    if not (last := outcomes[-1]).times_us:
        return last
    times = tuple(time_us for each in outcomes for time_us in each.times_us)
    limit = min(each.limit_us or math.inf for each in outcomes)
    return attrs.evolve(last, status="slower" if min(times) > limit else last.status, times_us=times, limit_us=limit)


def passed(outcomes: Sequence[Outcome], strict: bool) -> bool:
    """Whether a recheck succeeded: at least one record is ok, and the others are ok or, unless `strict`, skipped."""
    statuses = {outcome.status for outcome in outcomes}
    return "ok" in statuses and statuses <= ({"ok"} if strict else {"ok", "skipped"})


def _error_us(samples_us: Sequence[float]) -> float:
    """The standard error of the median. A few disturbed samples do not move it."""
    if not samples_us:
        return 0.0
    middle = statistics.median(samples_us)
    spread = statistics.median(abs(sample - middle) for sample in samples_us)
    return _SPREAD_TO_ERROR * spread / math.sqrt(len(samples_us))
