"""The timer `graph`, which leaves out the cost of launching, as a program that replays graphs does."""

import itertools
import math
from collections.abc import Callable
from typing import Literal

import attrs

from tunefork import kit

from .cache import CacheAware
from .spans import Prepare, Sampler, surviving_spans

_GRAPH_US, _MAX_GRAPH_CALLS = 100.0, 20


@attrs.frozen
class Graph(CacheAware):
    """A graph of several calls, less a graph of only the resets between them."""

    name = "graph"

    l2: Literal["cold", "warm"] | None = "warm"

    def sampler(self, hardware: kit.Hardware, prepare: Prepare) -> Sampler:
        prepare = self.with_cache(hardware, prepare)
        if (spans_us := hardware.spans_off_stream(prepare, captured=True)) is not None:  # No graph would hold its work.
            return lambda count: surviving_spans(spans_us, prepare, count)
        estimate_us = min(surviving_spans(hardware.spans_us, prepare, 2))
        calls = range(max(1, min(_MAX_GRAPH_CALLS, math.ceil(_GRAPH_US / estimate_us))))

        def capture(step: Callable[[], object]) -> Callable[[], object]:
            # A first node in both graphs keeps the second from being empty.
            first = hardware.scratch("graph", 4)

            def work() -> list[object]:
                hardware.zero(first, 4)
                return [step() for _ in calls]  # The outputs are kept, so that each call has memory of its own.

            replay = hardware.capture(work)
            replay()
            return replay

        whole, resets = capture(lambda: prepare()()), capture(prepare)

        def sample(count: int) -> list[float]:
            turns = itertools.cycle([whole, resets])
            spans = hardware.spans_us(lambda: next(turns), 2 * count)
            gaps = [both - reset for both, reset in zip(spans[::2], spans[1::2], strict=True)]
            # A disturbed reset can outlast the whole. That sample is void. If all are, the whole is an upper bound.
            valid = [gap for gap in gaps if gap > 0] or spans[::2]
            return [gap / len(calls) for gap in valid]

        return sample
