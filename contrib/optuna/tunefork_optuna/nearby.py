"""Finds a config to try in the place of one that cannot be: a sampler knows nothing of constraints or repeats."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tunefork import Config, Search

from .encoding import Axis

# A space of up to this size is listed. In a larger one, the choice is among neighbours and a few random configs.
_MAX_LISTED, _RANDOM = 20_000, 16
# After so many deferred configs, the nearest of them will do.
_MAX_DEFERRED = 200


class Nearby:
    """Finds the untried config that is closest to a wanted one. It lasts for one search."""

    def __init__(self, search: Search, axes: Sequence[Axis]) -> None:
        self._search, self._axes = search, axes
        self._ordered = np.array([axis.ordered for axis in axes], dtype=bool)
        self._spans = np.array([len(axis.values) - 1 for axis in axes], dtype=float)
        self._shuffled = search.space.sample(search.rng)
        self._random: list[Config] = []

    def untried(self, wanted: Config) -> Config | None:
        """The closest untried config of the space, one that is not deferred if possible. None if there is none."""
        search = self._search
        small = search.space.explicit or search.space.size <= _MAX_LISTED
        configs, points = self._listed if small else self._around(wanted)
        ranked = (configs[at] for at in self._by_distance(points, wanted))
        first = None
        for config in islice((each for each in ranked if not search.tried(each)), _MAX_DEFERRED):
            if not search.deferred(config):
                return config
            first = config if first is None else first
        return first

    @functools.cached_property
    def _listed(self) -> tuple[list[Config], NDArray[np.float64]]:
        configs = list(self._shuffled)  # Their order breaks ties.
        return configs, self._points(configs)

    def _around(self, wanted: Config) -> tuple[list[Config], NDArray[np.float64]]:
        search = self._search
        self._random = [config for config in self._random if not search.tried(config)]
        self._random += islice((each for each in self._shuffled if not search.tried(each)), _RANDOM - len(self._random))
        # In a sparse space `wanted` may have no neighbour, while a config that is known to be valid often has.
        known = [config for config in search.trials if config in search.space]
        anchors = [wanted, *(known[at] for at in self._by_distance(self._points(known), wanted)[:1])]
        configs = [*self._random, *(config for anchor in anchors for config in search.space.neighbours(anchor))]
        search.rng.shuffle(configs)
        return configs, self._points(configs)

    def _points(self, configs: Sequence[Config]) -> NDArray[np.float64]:
        rows = [[axis.position(config) for axis in self._axes] for config in configs]
        return np.array(rows, dtype=float).reshape(len(configs), len(self._axes))

    def _by_distance(self, points: NDArray[np.float64], wanted: Config) -> list[int]:
        gaps = np.abs(points - self._points([wanted]))
        # Another category counts as much as half of an ordered tunable's span.
        distances = (np.where(self._ordered, gaps / self._spans, 0.5 * (gaps > 0)) ** 2).sum(axis=1)
        order: list[int] = np.argsort(distances, kind="stable").tolist()
        return order
