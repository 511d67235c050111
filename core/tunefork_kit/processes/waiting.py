"""Waits for a message from another process."""

from __future__ import annotations

import select
import time
from typing import Any

# Waking a sleeping process takes about as long as timing a small kernel.
_EAGER_S = 0.002


def readable(sources: list[Any], timeout_s: float | None, eager: bool = False) -> list[Any]:
    """Those that have data or were closed. An eager wait keeps its core for a moment before it sleeps."""
    watched = select.poll()
    for source in sources:
        watched.register(source, select.POLLIN)
    events, until = [], time.monotonic() + _EAGER_S
    while eager and not (events := watched.poll(0)) and time.monotonic() < until:
        pass
    ready = {fd for fd, _ in events or watched.poll(None if timeout_s is None else 1000 * timeout_s)}
    return [source for source in sources if source.fileno() in ready]
