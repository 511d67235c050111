"""The timer `inductor`, which measures as the autotuner of `torch.compile` does."""

from __future__ import annotations

import os
from typing import Any

import attrs

from tunefork import Timer, UsageError, kit

from .cache import flushing, l2_bytes
from .spans import Prepare, Sampler, refuse_unlisted, spans_for, surviving_spans


def _setting(variable: str, default: float, least: float) -> Any:
    """A field whose default comes from Inductor's environment variable, if that is set."""
    variable = f"TORCHINDUCTOR_EXPERIMENTAL_BENCHMARKER_{variable}"
    whole = isinstance(default, int)

    def read() -> float:
        if not (text := os.environ.get(variable, "").strip()):
            return default
        value = kit.read_value(text)
        if type(value) not in ((int,) if whole else (int, float)) or value < least:
            kind = "whole number" if whole else "number"
            raise UsageError(f"{variable} must be a {kind} of at least {least}, not {text!r}")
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

    def for_hardware(self, hardware: type[kit.Hardware]) -> Timer:
        refuse_unlisted("inductor", hardware)
        return self

    def sampler(self, hardware: kit.Hardware, prepare: Prepare) -> Sampler:
        size = l2_bytes(hardware)
        flushed = flushing(hardware, prepare, size)
        spans_us = spans_for(hardware, prepare)

        def benchmark() -> float:
            estimate_us = min(surviving_spans(spans_us, flushed, self.estimation_iters))
            iterations = max(1, min(self.benchmark_iters, int(1000 * self.max_duration // estimate_us)))
            for _ in range(self.memory_warmup_iters):
                hardware.flush(size)
            return min(estimate_us, *surviving_spans(spans_us, flushed, iterations))

        return lambda count: [benchmark() for _ in range(count)]
