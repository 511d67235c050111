"""How many configs a search of Helion's space should have under way."""

from __future__ import annotations

import math
import statistics
from time import thread_time

from tunefork import Search

_SPARE, _RECENT = 2, 16
# For the time before the first compile has ended, and the least that a config can cost the caller.
_USUAL_COMPILE_S, _LEAST_SERIAL_S = 0.8, 0.01


class Pace:
    """The caller makes code for one config at a time. Proposals that run over a compile ahead of that are stale.

    It lasts for one search, and measures the caller by the CPU time of the thread that proposes.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._started, self._earlier = search, thread_time(), len(search.trials)

    def width(self) -> int:
        search = self._search
        proposed = len(search.trials) + len(search.pending) - self._earlier
        serial_s = max((thread_time() - self._started) / max(proposed, 1), _LEAST_SERIAL_S)
        compiles_s = [trial.compile_s for trial in search.history[-_RECENT:] if trial.compile_s]
        return min(search.width, _SPARE + math.ceil(statistics.fmean(compiles_s or [_USUAL_COMPILE_S]) / serial_s))
