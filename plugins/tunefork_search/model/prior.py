"""What is known of configs before any is tried: the heuristics' estimates, related problems, or else the default."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork import Config, Related, Search

from .encoding import Encoding
from .gaussian_process import matern
from .products import times

_BEST, _OTHERS = 120, 40
# In logarithms of time. How much slower than this a config was makes no difference.
_HOPELESS = 1.5
# With related searches to go by, only good configs are tried, so the same ranks span a far narrower range of times.
_TRUST = 2
# In logarithms of time, how much slower a config is expected to be for each step away from the default.
_PER_STEP = 0.1
# How far the expected scores may be in error, as a share of themselves.
_DOUBT = 0.55


def _log_estimates(estimate: Callable[[Config], float | None], configs: Sequence[Config]) -> NDArray[Any]:
    return np.array([math.log(guess) if (guess := estimate(config)) else np.nan for config in configs])


class _Source:
    """How far a related problem's times were from their estimates, smoothed over the space."""

    def __init__(self, related: Related, encoding: Encoding, estimated: bool) -> None:
        ranked = sorted(related.costs, key=lambda config: related.costs[config])
        rest = ranked[_BEST:]
        configs = [*ranked[:_BEST], *rest[:: 1 + len(rest) // _OTHERS]]
        self.leaders = [config for config in ranked[:_OTHERS] if related.costs[config] < math.inf]
        costs = np.array([related.costs[config] for config in configs])
        positive = costs[0] > 0
        gaps = np.minimum(np.log(costs / costs[0]) if positive else np.arange(len(costs)) / _OTHERS, _HOPELESS)
        if estimated:
            estimates = _log_estimates(related.estimate, configs)
            gaps = gaps - np.nan_to_num(np.minimum(estimates - np.fmin.reduce(estimates), _HOPELESS))
        # A search tries good configs most, so one that it left out is more likely poor.
        self._level = float(np.quantile(gaps, 0.7))
        self._scales = np.sqrt(4 * encoding.weights[encoding.groups]).astype(np.float32)
        self._points = encoding.encode(configs) * self._scales
        among = matern(self._points, self._points) + 0.01 * np.eye(len(configs))
        self._pull = np.linalg.solve(among, gaps - self._level).astype(np.float32)

    def gaps(self, features: NDArray[np.float32]) -> NDArray[Any]:
        similarities = matern(self._points, features * self._scales)
        return self._level + times(self._pull, similarities)  # type: ignore[no-any-return]


class Prior:
    """Expects a score of each config, from the heuristics' estimates and the stored searches of related problems.

    The surrogate makes one when a search starts, and models only how far trials depart from it.
    """

    def __init__(
        self, search: Search, related: Sequence[Related], encoding: Encoding, sample: Sequence[Config]
    ) -> None:
        self._search = search
        self._estimated = any(search.estimate(config) for config in sample[:8])
        self._sources = [_Source(each, encoding, self._estimated) for each in related]
        trust = np.array([(0.5 + each.distance) ** -2 for each in related])
        self._trust = trust / (trust.sum() or 1)
        self.compiled = {config for each in related if each.compiled for config in each.costs}
        self.leaders = [config for source in self._sources for config in source.leaders]
        self._floor: float | None = None
        self._lowests: list[float] = []
        self.follows_default = search.default is not None and not (self._estimated or self._sources)
        """Whether all that it has to go by is that configs like the default are likely to be good."""
        self._centre = encoding.encode([search.default] if search.default is not None else [])
        self._steps = encoding.steps
        self.count = (
            self._estimated + len(self._sources) + bool(self._estimated or self._sources or self.follows_default)
        )
        """How many trends `of` gives."""

    def of(self, configs: Sequence[Config], features: NDArray[np.float32]) -> tuple[NDArray[Any], NDArray[Any]]:
        """How poor each config is expected to be, from 0 up, and trends along which that may be in error.

        The first call sets the scale, so it must cover the space.
        """
        if not self.count:
            return np.zeros(len(configs)), np.zeros((len(configs), 0))
        if self.follows_default:
            score = _spread_out(_PER_STEP * times(np.abs(features - self._centre), self._steps))
            return score, score[:, None] * _DOUBT
        estimates = _log_estimates(self._search.estimate, configs) if self._estimated else np.zeros(len(configs))
        if self._floor is None:
            self._floor = float(np.nan_to_num(np.fmin.reduce(estimates)))
        estimates = np.nan_to_num(np.clip(estimates - self._floor, 0, 2 * _HOPELESS), nan=_HOPELESS / 2)
        opinions = [estimates + source.gaps(features) for source in self._sources]
        expected = times(self._trust, np.array(opinions)) if opinions else estimates
        self._lowests = self._lowests or [each.min() for each in (expected, *opinions)]
        score = _spread_out(expected - self._lowests[0])
        doubts = [
            (_spread_out(each - lowest) - score) * math.sqrt(trust)
            for each, lowest, trust in zip(opinions, self._lowests[1:], self._trust, strict=True)
        ]
        if self._estimated:
            doubts.append((_spread_out(estimates) - score) / 2)
        return score * (_TRUST if opinions else 1), np.array([score * _DOUBT, *doubts]).T


def _spread_out(gaps: NDArray[Any]) -> NDArray[Any]:
    """Onto the scale of the model's ranks, on which small differences near the top count for much."""
    return 1.2 * np.log1p(np.maximum(gaps, 0) / 0.3)  # type: ignore[no-any-return]
