"""Measures the energy of a call with a counter that moves only every so often."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

_POLL_S = 0.002
_STEPS = 3
_MAX_DOUBLINGS = 3


def measure(counter_mj: Callable[[], int | None], sustain: Callable[[float], int], seconds: float) -> dict[str, float]:
    """Power is taken between the counter's first and last step under load, so no idle time is mixed in.

    Gives nothing if the counter does not move.
    """
    for doubling in range(_MAX_DOUBLINGS + 1):
        steps: list[tuple[float, int]] = []
        done = threading.Event()
        watcher = threading.Thread(target=_watch, args=(counter_mj, steps, done), name="tunefork-energy", daemon=True)
        watcher.start()
        try:
            started = time.monotonic()
            runs = sustain(seconds * 2**doubling)
            ended = time.monotonic()
        finally:
            done.set()
            watcher.join()
        if len(steps := [step for step in steps if started < step[0] <= ended]) >= _STEPS:
            (first_s, first_mj), (last_s, last_mj) = steps[0], steps[-1]
            power_w = (last_mj - first_mj) / (last_s - first_s) / 1000
            return {"power_w": power_w, "energy_uj": 1e6 * power_w * (ended - started) / runs}
    return {}


def _watch(counter_mj: Callable[[], int | None], steps: list[tuple[float, int]], done: threading.Event) -> None:
    before = counter_mj()
    while not done.wait(_POLL_S):
        if (now := counter_mj()) is not None and now != before:
            steps.append((time.monotonic(), before := now))
