"""Times a Python function that puts work on other streams than the current one, as CuPy and C code often do."""

from __future__ import annotations

import ctypes
import statistics
import time
import weakref
from collections.abc import Callable
from typing import Any

from tunefork.kit import Hardware

from .driver import Driver

Prepare = Callable[[], Callable[[], Any]]

_NO_TIMING = 2
# The stream sleeps for this long, and for twice the call's time on the host, so that all is queued before it is due.
_SLEEP_US, _MAX_SLEEP_US = 200, 3000
# Work is taken to be on another stream if waiting for all of them adds this much, in microseconds and as a share.
_LEAST_US, _LEAST_SHARE = 4.0, 0.1
_SMALLEST_US = 0.001


class AllStreams:
    """Spans that hold back every stream of the context until they start, and wait for every stream before they end."""

    def __init__(self, hardware: Hardware, cuda: Driver, context: int) -> None:
        self._hardware, self._cuda, self._context = weakref.proxy(hardware), cuda, context
        self._start, self._end = (cuda.make("cuEventCreate", 0) for _ in range(2))
        self._all = cuda.make("cuEventCreate", _NO_TIMING)
        self._sleep = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p)
        self._host_us = 0.0

    def are_used_by(self, prepare: Prepare) -> bool:
        self._span_us(prepare, joined=False)  # A first call may be slow on the host.
        alone_us = min(self._span_us(prepare, joined=False) for _ in range(2))
        limit_us = alone_us + max(_LEAST_US, _LEAST_SHARE * alone_us)
        return all(self.spans_us(prepare, 1)[0] > limit_us for _ in range(3))

    def spans_us(self, prepare: Prepare, count: int) -> list[float]:
        spans = [self._span_us(prepare, joined=True) for _ in range(count)]
        # Less only what the waiting adds, so that these compare with the spans of configs that stay on one stream.
        added_us = self._idle_us(joined=True) - self._idle_us(joined=False)
        return [max(span - added_us, _SMALLEST_US) for span in spans]

    def close(self) -> None:
        for event in (self._start, self._end, self._all):
            self._cuda.cuEventDestroy_v2(event)

    def _idle_us(self, joined: bool) -> float:
        """The span of no work at all."""
        host_us = self._host_us
        spans = [self._span_us(lambda: int, joined) for _ in range(3)]
        self._host_us = host_us
        return statistics.median(spans)

    def _span_us(self, prepare: Prepare, joined: bool) -> float:
        cuda, stream = self._cuda, self._hardware.stream
        call = prepare()
        self._hardware.synchronize()
        sleep_us = max(min(_MAX_SLEEP_US, _SLEEP_US + 2 * self._host_us), _SLEEP_US + self._hardware.lead_us)
        cuda.cuLaunchHostFunc(stream, self._sleep, int(sleep_us))
        cuda.cuEventRecord(self._start, stream)
        if joined:
            cuda.cuCtxWaitEvent(self._context, self._start)
        started = time.perf_counter()
        output = call()
        self._host_us = 1e6 * (time.perf_counter() - started)
        if joined:
            cuda.cuCtxRecordEvent(self._context, self._all)
            cuda.cuStreamWaitEvent(stream, self._all, 0)
        cuda.cuEventRecord(self._end, stream)
        self._hardware.synchronize()
        del output
        return float(1000 * cuda.make("cuEventElapsedTime", self._start, self._end))
