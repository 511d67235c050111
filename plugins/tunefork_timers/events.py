"""The timer `events`, a GPU's default, which reads the device's own clock."""

import attrs

from tunefork import kit

from .cache import CacheAware
from .spans import Prepare, Sampler, spans_for, surviving_spans


@attrs.frozen
class Events(CacheAware):
    """Device events around each call."""

    name = "events"

    def sampler(self, hardware: kit.Hardware, prepare: Prepare) -> Sampler:
        prepare = self.with_cache(hardware, prepare)
        spans_us = spans_for(hardware, prepare)
        return lambda count: surviving_spans(spans_us, prepare, count)
