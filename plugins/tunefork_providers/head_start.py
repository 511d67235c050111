"""How long a stream must pause before a batch of samples, so that the host has queued each launch before it is due."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence

_FIRST_GUESS_US = 40.0
_MARGIN = 1.25
_REMEMBERED = 8
_LONGEST_US = 20_000
# Host time that is less than this share of a sample is not worth measuring again for.
_NEGLIGIBLE = 0.01


class HeadStart:
    """Learns from earlier batches what a sample takes of the host and of the device."""

    def __init__(self) -> None:
        self._host_us = deque([_FIRST_GUESS_US] * 2, _REMEMBERED)
        self._shortest_us = math.inf

    def pause_us(self, count: int, between_us: float) -> int:
        """`between_us` is the device's time between two samples, as for a flush."""
        host_us = _MARGIN * sorted(self._host_us)[-2]  # One slow batch is a hiccup, and two are a slow launcher.
        device_us = between_us + (self._shortest_us if self._shortest_us < math.inf else 0)
        return int(min(_LONGEST_US, host_us + (count - 1) * max(0, host_us - device_us)))

    def learn(self, queued_us: float, spans_us: Sequence[float]) -> None:
        """`queued_us` is what the host took for the whole batch."""
        self._host_us.append(queued_us / len(spans_us))
        self._shortest_us = min(self._shortest_us, *spans_us)


def second_pause_us(queued_us: float, spans_us: Sequence[float]) -> int | None:
    """For a batch in which the device caught up with the host. None if that cannot have mattered."""
    return int(min(_LONGEST_US, 2 * queued_us)) if queued_us / len(spans_us) > _NEGLIGIBLE * min(spans_us) else None
