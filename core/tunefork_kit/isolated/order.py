"""Knows where each config stands in the user's order, which is not the order in which their compiles end."""

from __future__ import annotations

import functools
import threading

from tunefork._model.config import Config
from tunefork._model.problem import Problem

from ..bench import Build
from ..checks.observer import positions


class Order:
    """The positions of one run's configs. Of duplicates only one is run, so it takes the earliest of theirs."""

    def __init__(self, problem: Problem) -> None:
        self._positions = positions(problem)
        self._digests: dict[Config, str] = {}
        self._earliest: dict[str, int] = {}
        self._lock = threading.Lock()

    def add(self, config: Config, build: Build) -> None:
        self._positions.setdefault(config, len(self._positions))
        build.add_done_callback(functools.partial(self._built, config))

    def position(self, config: Config) -> int:
        with self._lock:
            return self._earliest[self._digests[config]] if config in self._digests else self._positions[config]

    def _built(self, config: Config, build: Build) -> None:
        if build.cancelled() or build.exception() is not None or (binary := build.result()[0]) is None:
            return
        with self._lock:
            own, self._digests[config] = self._positions[config], binary.digest
            self._earliest[binary.digest] = min(own, self._earliest.get(binary.digest, own))
