"""The timer `clock`, the CPU's default, which works on any device."""

import attrs

from tunefork import kit

from .cache import CacheAware
from .spans import Prepare, Sampler, surviving_spans


@attrs.frozen
class Clock(CacheAware):
    """The system clock around each call and the wait for the device, so host time counts."""

    name = "clock"

    def sampler(self, hardware: kit.Hardware, prepare: Prepare) -> Sampler:
        prepare = self.with_cache(hardware, prepare)
        return lambda count: surviving_spans(hardware.clock_spans_us, prepare, count)
