"""Times a call of the program's with two events on its own stream."""

from __future__ import annotations

import functools
from time import perf_counter_ns
from typing import Any

from tunefork import Device, kit

from .driver import Driver


class EventStopwatch(kit.Stopwatch):
    """On an idle GPU, the span between the events includes the host's time to launch. That is taken off the least."""

    def __init__(self, device: Device) -> None:
        import torch

        self._cuda: Any = torch.cuda
        self._index = device.index
        # PyTorch makes the driver's event only once it is recorded.
        self._start, self._end = (self._cuda.Event(enable_timing=True) for _ in range(2))
        self._stream: Any = None
        self._started_ns, self._host_us = 0, 0.0

    def start(self) -> None:
        with self._driver.beside_captures():
            self._stream = self._cuda.current_stream(self._index)
            self._started_ns = perf_counter_ns()
            self._start.record(self._stream)

    def stop(self) -> None:
        with self._driver.beside_captures():
            self._end.record(self._stream)
            host_us = (perf_counter_ns() - self._started_ns) / 1000
            # If the GPU has not come to the first event yet, the whole call is queued, and it never waits for the host.
            self._host_us = host_us if self._start.query() else 0.0

    def read_us(self) -> tuple[float, float] | None:
        with self._driver.beside_captures():
            if not self._end.query():
                return None
            span_us = 1000 * self._start.elapsed_time(self._end)
        return max(0.0, span_us - self._host_us), span_us

    @functools.cached_property
    def _driver(self) -> Driver:
        return Driver()
