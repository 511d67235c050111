"""How many configs a search of Helion's space should have under way."""

from __future__ import annotations

import math
import statistics
from time import monotonic, thread_time

from tunefork import Config, Search

_SPARE, _RECENT, _OVERDUE = 2, 16, 1.5
# For the time before the first compile has ended, and the least that a config can cost the caller.
_USUAL_COMPILE_S, _LEAST_SERIAL_S = 0.8, 0.01


class Pace:
    """The caller makes code for one config at a time. Proposals that run over a compile ahead of that are stale.

    It lasts for one search, and measures the caller by the CPU time of the thread that proposes.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._started, self._earlier = search, thread_time(), len(search.trials)
        self._since: dict[Config, float] = {}

    def is_ahead(self) -> bool:
        """Whether enough configs are under way. One that is long overdue does not count, or a few would hold all up."""
        search, now = self._search, monotonic()
        self._since = {config: self._since.get(config, now) for config in search.pending}
        proposed = len(search.trials) + len(search.pending) - self._earlier
        serial_s = max((thread_time() - self._started) / max(proposed, 1), _LEAST_SERIAL_S)
        compiles_s = [trial.compile_s for trial in search.history[-_RECENT:] if trial.compile_s]
        width = _SPARE + math.ceil(statistics.fmean(compiles_s or [_USUAL_COMPILE_S]) / serial_s)
        due = sum(now - since < _OVERDUE * width * serial_s for since in self._since.values())
        return len(search.pending) >= search.width or due >= width
