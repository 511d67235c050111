"""The timer `events`, a GPU's default, which reads the device's own clock."""

import attrs

from tunefork import kit

from .cache import CacheAware
from .spans import Prepare, Sampler, surviving_spans


@attrs.frozen
class Events(CacheAware):
    """Device events around each call."""

    name = "events"

    def sampler(self, hardware: kit.Hardware, prepare: Prepare) -> Sampler:
        prepare = self.with_cache(hardware, prepare)
        return lambda count: surviving_spans(hardware.spans_us, prepare, count)
