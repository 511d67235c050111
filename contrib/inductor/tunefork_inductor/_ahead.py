"""Keeps idle workers compiling the configs that a coordinate descent may ask for next."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from concurrent import futures
from typing import Generic, TypeVar

C = TypeVar("C")

# After this, the descent compiles the config itself, as it would have anyway.
_PATIENCE_S = 30.0


class Lookahead(Generic[C]):
    """Starts compiles ahead of one kernel's descent.

    A job only fills the compiler's cache, so one that fails or comes late changes nothing.
    """

    def __init__(
        self,
        submit: Callable[[C], futures.Future[None]],
        neighbours: Callable[[C], Iterable[C]],
        name: Callable[[C], Hashable],
        workers: int,
        running: set[futures.Future[None]],
    ) -> None:
        """All kernels share `running`, since a slow job outlasts the descent that started it."""
        self._running = running
        self._submit, self._neighbours, self._name, self._workers = submit, neighbours, name, workers
        self._jobs: dict[Hashable, futures.Future[None] | None] = {}

    def skip(self, config: C) -> None:
        """Mark a config as compiled already, so that no job is started for it."""
        self._jobs.setdefault(self._name(config), None)

    def prepare(self, wanted: C, leader: C) -> None:
        """Start on what lies within two steps of `leader`, nearest first, and wait until `wanted` is compiled."""
        self.skip(leader)
        near = list(self._neighbours(leader))
        # A job cannot be withdrawn, so none is left to queue in front of work that is needed.
        self._running -= {job for job in list(self._running) if job.done()}
        free = self._workers - len(self._running)
        for config in (wanted, *near, *(far for each in near for far in self._neighbours(each))):
            if free > 0 and self._name(config) not in self._jobs:
                started = self._jobs[self._name(config)] = self._submit(config)
                self._running.add(started)
                free -= 1
        self.skip(wanted)
        if (job := self._jobs[self._name(wanted)]) is not None:
            futures.wait([job], _PATIENCE_S)
