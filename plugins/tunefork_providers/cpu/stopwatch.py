"""Times a call of the program's by the system's clock."""

from time import perf_counter_ns

from tunefork import kit

# What the steps around a call may take, as they seldom run and so are in no cache.
_OVERHEAD_US = 100.0


class ClockStopwatch(kit.Stopwatch):
    """On the CPU, a call is over when it returns."""

    def __init__(self) -> None:
        self._started_ns = self._stopped_ns = 0

    def start(self) -> None:
        self._started_ns = perf_counter_ns()

    def stop(self) -> None:
        self._stopped_ns = perf_counter_ns()

    def read_us(self) -> tuple[float, float]:
        span_us = (self._stopped_ns - self._started_ns) / 1000
        return max(0.0, span_us - _OVERHEAD_US), span_us
