"""What all the timers here share: their types, the refusal of hardware, and spans that survive a failing call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tunefork import UsageError, kit

Prepare = Callable[[], Callable[[], Any]]
"""Puts memory back as it was, outside the timed span, and returns the call to time."""
Sampler = Callable[[int], list[float]]
"""Takes so many samples of one call, and gives their times in microseconds."""

_SMALLEST_US = 0.001
_MAX_FAILED_CALLS = 10


def refuse_unlisted(name: str, hardware: type[kit.Hardware]) -> None:
    """Raise `UsageError` unless the hardware says that it supports a timer."""
    if name not in hardware.timers:
        raise UsageError(f"timer {name} needs a GPU: here, choose from {', '.join(hardware.timers)}")


def spans_for(hardware: kit.Hardware, prepare: Prepare) -> Callable[[Prepare, int], list[float]]:
    """The way to time this call by the device's clock, so that its work on any stream counts."""
    return hardware.spans_off_stream(prepare, captured=False) or hardware.spans_us


def surviving_spans(spans_us: Callable[[Prepare, int], list[float]], prepare: Prepare, count: int) -> list[float]:
    """The times of the calls that did not raise. If ten in a row did, the last error is raised."""
    errors: list[Exception | None] = []

    def guarded() -> Callable[[], Any]:
        call = prepare()
        errors.append(None)

        def attempt() -> Any:
            try:
                return call()
            except Exception as error:
                errors[-1] = error.with_traceback(None)
                return None

        return attempt

    while True:
        timed = zip(spans_us(guarded, count), errors[-count:], strict=True)
        spans = [max(span, _SMALLEST_US) for span, error in timed if error is None]
        if spans:
            return spans
        if len(errors) >= _MAX_FAILED_CALLS and errors[-1] is not None:
            raise errors[-1]
