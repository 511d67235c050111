"""Starts each timed call with a cold cache, for the timers that have the option `l2`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import attrs

from tunefork import Timer, kit

from .spans import Prepare, refuse_unlisted

# A cache does not evict in strict order, so a flush writes more than its size.
_FLUSH_TIMES_L2 = 3
_UNKNOWN_L2_BYTES, _UNKNOWN_CPU_L2_BYTES = 256 << 20, 2 << 20


@attrs.frozen
class CacheAware(Timer):
    """The base of the timers that have the option `l2`. Left at None, it follows the hardware's default."""

    name: ClassVar[str]
    """What `Hardware.timers` calls it."""

    l2: Literal["cold", "warm"] | None = None

    def for_hardware(self, hardware: type[kit.Hardware]) -> Timer:
        refuse_unlisted(self.name, hardware)
        if self.l2 is not None:
            return self
        return attrs.evolve(self, l2="cold" if hardware.cold_by_default else "warm")

    def with_cache(self, hardware: kit.Hardware, prepare: Prepare) -> Prepare:
        """`prepare`, followed by a flush if the cache is to be cold."""
        if self.l2 == "cold":
            return flushing(hardware, prepare, _FLUSH_TIMES_L2 * l2_bytes(hardware))
        return prepare


def l2_bytes(hardware: kit.Hardware) -> int:
    return hardware.device.l2_bytes or (_UNKNOWN_CPU_L2_BYTES if hardware.device.kind == "cpu" else _UNKNOWN_L2_BYTES)


def flushing(hardware: kit.Hardware, prepare: Prepare, size: int) -> Prepare:
    def flushed() -> Callable[[], Any]:
        call = prepare()
        hardware.flush(size)
        return call

    return flushed
