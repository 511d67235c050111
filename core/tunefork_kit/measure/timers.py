"""The ways to time a call. Each turns a call into a sampler, which gives so many times in microseconds."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable
from typing import Any, Literal

import attrs

from tunefork._errors import UsageError
from tunefork._model.hardware import Hardware, Prepare, Sampler, Timer
from tunefork._spelling import read_value, select

# A cache does not evict in strict order, so a flush writes more than its size.
_FLUSH_TIMES_L2 = 3
_UNKNOWN_L2_BYTES, _UNKNOWN_CPU_L2_BYTES = 256 << 20, 2 << 20
_SMALLEST_US = 0.001
_MAX_FAILED_CALLS = 10
_GRAPH_US, _MAX_GRAPH_CALLS = 100.0, 20


@attrs.frozen
class _CacheAware(Timer):
    l2: Literal["cold", "warm"] | None = None

    def _with_cache(self, hardware: Hardware, prepare: Prepare) -> Prepare:
        return _flushing(hardware, prepare, _FLUSH_TIMES_L2 * _l2_bytes(hardware)) if self.l2 == "cold" else prepare


@attrs.frozen
class Events(_CacheAware):
    """Device events around each call."""

    def sampler(self, hardware: Hardware, prepare: Prepare) -> Sampler:
        prepare = self._with_cache(hardware, prepare)
        return lambda count: _surviving(hardware.spans_us, prepare, count)


@attrs.frozen
class Clock(_CacheAware):
    """The system clock around each call and the wait for the device, so host time counts."""

    def sampler(self, hardware: Hardware, prepare: Prepare) -> Sampler:
        prepare = self._with_cache(hardware, prepare)
        return lambda count: _surviving(hardware.clock_spans_us, prepare, count)


@attrs.frozen
class Graph(_CacheAware):
    """A graph of several calls, less a graph of only the resets between them."""

    l2: Literal["cold", "warm"] | None = "warm"

    def sampler(self, hardware: Hardware, prepare: Prepare) -> Sampler:
        prepare = self._with_cache(hardware, prepare)
        estimate_us = min(_surviving(hardware.spans_us, prepare, 2))
        calls = range(max(1, min(_MAX_GRAPH_CALLS, math.ceil(_GRAPH_US / estimate_us))))

        def record(step: Callable[[], object]) -> Callable[[], object]:
            # A first node in both graphs keeps the second from being empty.
            first = hardware.scratch("graph", 4)
            replay = hardware.capture(lambda: [hardware.zero(first, 4), *(step() for _ in calls)])
            replay()
            return replay

        whole, resets = record(lambda: prepare()()), record(prepare)

        def sample(count: int) -> list[float]:
            turns = itertools.cycle([whole, resets])
            spans = hardware.spans_us(lambda: next(turns), 2 * count)
            gaps = [both - reset for both, reset in zip(spans[::2], spans[1::2], strict=True)]
            # A disturbed reset can outlast the whole. That sample is void. If all are, the whole is an upper bound.
            return [gap / len(calls) for gap in [gap for gap in gaps if gap > 0] or spans[::2]]

        return sample


def _setting(variable: str, default: float, least: float) -> Any:
    """A field whose default comes from Inductor's environment variable, if that is set."""
    variable = f"TORCHINDUCTOR_EXPERIMENTAL_BENCHMARKER_{variable}"
    whole = isinstance(default, int)

    def read() -> float:
        if not (text := os.environ.get(variable, "").strip()):
            return default
        value = read_value(text)
        if type(value) not in ((int,) if whole else (int, float)) or value < least:
            raise UsageError(f"{variable} must be a {'whole ' * whole}number of at least {least}, not {text!r}")
        return type(default)(value)

    return attrs.field(factory=read, validator=attrs.validators.ge(least))


@attrs.frozen
class Inductor(Timer):
    """Inductor's benchmarker. One sample is one whole run of it: the minimum over its estimate and its timed calls."""

    estimation_iters: int = _setting("ESTIMATION_ITERS", 5, 1)
    memory_warmup_iters: int = _setting("MEMORY_WARMUP_ITERS", 100, 0)
    benchmark_iters: int = _setting("BENCHMARK_ITERS", 100, 1)
    max_duration: float = _setting("MAX_DURATION", 25.0, 0)
    """Milliseconds."""

    def sampler(self, hardware: Hardware, prepare: Prepare) -> Sampler:
        size = _l2_bytes(hardware)
        flushed = _flushing(hardware, prepare, size)

        def benchmark() -> float:
            estimate_us = min(_surviving(hardware.spans_us, flushed, self.estimation_iters))
            iterations = max(1, min(self.benchmark_iters, int(1000 * self.max_duration // estimate_us)))
            for _ in range(self.memory_warmup_iters):
                hardware.flush(size)
            return min(estimate_us, *_surviving(hardware.spans_us, flushed, iterations))

        return lambda count: [benchmark() for _ in range(count)]


@attrs.frozen
class User(Timer):
    """The adapter's own timer, such as a Triton autotuner's `do_bench`. It runs in the caller's process."""

    copies: bool = True
    """False times on the caller's own arguments, unchecked."""

    def sampler(self, hardware: Hardware, prepare: Prepare) -> Sampler:
        raise TypeError("the timer user does not run in a worker")


_TIMERS: dict[str, type[Timer]] = {"events": Events, "graph": Graph, "clock": Clock, "inductor": Inductor, "user": User}


def pick_timer(spelling: str | None, hardware: type[Hardware]) -> tuple[str, Timer]:
    """The timer, and its full spelling for trials to record."""
    spelling = spelling or hardware.timers[0]
    timer = select(spelling, _TIMERS, "timer")
    if (name := spelling.partition(":")[0].strip()) not in hardware.timers:
        raise UsageError(f"timer {name} needs a GPU: here, choose from {', '.join(hardware.timers)}")
    if isinstance(timer, _CacheAware) and timer.l2 is None:
        timer = attrs.evolve(timer, l2="cold" if hardware.cold_by_default else "warm")
    options = attrs.asdict(timer)  # type: ignore[arg-type]
    return f"{name}:{','.join(f'{key}={value}' for key, value in options.items())}", timer


def _l2_bytes(hardware: Hardware) -> int:
    return hardware.device.l2_bytes or (_UNKNOWN_CPU_L2_BYTES if hardware.device.kind == "cpu" else _UNKNOWN_L2_BYTES)


def _flushing(hardware: Hardware, prepare: Prepare, size: int) -> Prepare:
    def flushed() -> Callable[[], Any]:
        call = prepare()
        hardware.flush(size)
        return call

    return flushed


def _surviving(spans_us: Callable[[Prepare, int], list[float]], prepare: Prepare, count: int) -> list[float]:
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
        if spans := [max(span, _SMALLEST_US) for span, error in timed if error is None]:
            return spans
        if len(errors) >= _MAX_FAILED_CALLS and errors[-1] is not None:
            raise errors[-1]
