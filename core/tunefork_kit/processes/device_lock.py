"""Keeps the tuners of one host from using a device at the same moment."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tunefork._system.locks import locked
from tunefork._system.slices import slices

_is_within_a_turn = False


def leave_turns_to_owner() -> None:
    """For a worker whose owner holds the turn while it runs. A search that starts here would wait for that for ever."""
    global _is_within_a_turn
    _is_within_a_turn = True


class DeviceLock:
    """A lock on one device among a host's processes, which all call it `device`. With None there is no waiting."""

    def __init__(self, device: str | None, patience_s: float) -> None:
        self._path = Path(tempfile.gettempdir(), f"tunefork-{os.getuid()}-{device}.lock") if device else None
        self._patience_s = patience_s

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                # A search in the background would hold it while its program runs, and make that program wait for it.
                if self._path is not None and not (slices.in_helper or _is_within_a_turn):
                    stack.enter_context(locked(self._path, timeout_s=self._patience_s))
            except OSError:  # Its holder is stopped, or there is no folder for it. Timings may suffer, and no more.
                self._path = None
            yield
