"""Predicts the fastest configs before any is timed. A search starts from that, and so does a guess.

All figures here are logarithms of time ratios. A config's *loss* is how much slower it was than its search's winner,
and its *handicap* is how much slower than the best candidate the heuristics estimate it to be.
"""

from __future__ import annotations

import functools
import heapq
import math
import random
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from ..._model.config import Config
from ..._model.search import Related
from ..heuristics import Advice

_Figures = Mapping[Config, float]

# So many of each related search's best configs are candidates.
_LEADERS = 32
# Estimates are rough, so a difference between two of them counts only by this share.
_BELIEF = 0.7
# How much slower than this a config was makes no difference.
_HOPELESS = 0.7
# A measurement counts half where the config's handicap differs by so much between the two shapes.
_OTHER_REGIME = 0.15
# Among many candidates, the one that the estimates promise most is apt to be their error. So this share is withheld.
_CAUTION = 0.25
# A search tries good configs most, so one that it left out is taken to be worse than this share of its trials.
_LEFT_OUT_RANK = 0.7
# What it counts for that a search has left a config out, beside a measurement.
_LEFT_OUT_WEIGHT = 0.4
# How much slower than a winner the configs left out are taken to be, where the winner is all that was kept.
_WINNERS_LEAD = 0.1
# The order of a list this short may well be its author's preference.
_SHORT = 32
# If none of so many configs has an estimate, the rest of a sample is not asked about.
_ASKED, _SAMPLED = 8, 300


class Prediction:
    """What the heuristics and the related searches expect of one problem's configs. It lasts for a search or a guess.

    Args:
        related: Reads the related searches, nearest first.
        objective: The metric that is minimised. Estimates are of time, so they then count for nothing.
    """

    def __init__(self, advice: Advice, related: Callable[[], Sequence[Related]], objective: str | None) -> None:
        self._advice, self._objective = advice, objective
        self.related = functools.cache(related)

    def first(self) -> Config | None:
        """The config that is likeliest to be the fastest, or None if there is nothing to go by."""
        ranked = (config for config in self.ranked() if not self._advice.defer(config))
        return next(ranked, None)

    def ranked(self) -> list[Config]:
        """The best configs of the related searches and the heuristics' favourite, the most promising first.

        A config's expected loss is its handicap here, and a weighted mean of how far its losses elsewhere were from
        its handicaps there.
        """
        related, favourite = self.related(), self._favourite()
        candidates = list(dict.fromkeys(chain(*map(_leaders, related), [] if favourite is None else [favourite])))
        if not related:
            return candidates
        estimated = _handicaps(self._advice.estimate, candidates) if self._objective is None else None
        here = estimated or dict.fromkeys(candidates, 0.0)
        sums, weights = dict.fromkeys(candidates, 0.0), dict.fromkeys(candidates, 0.0)
        for each in related:
            # Unless both problems have estimates, the losses there are taken to hold here as they are.
            there = (estimated and _handicaps(each.estimate, candidates)) or here
            surprises = _surprises(_losses(each, candidates), there)
            for config in candidates:
                gain = there[config] - here[config]
                weight = (0.5 + each.distance) ** -3 / (1 + (gain / _OTHER_REGIME) ** 2)
                if config in surprises:
                    sums[config] += weight * (surprises[config] + _CAUTION * max(gain, 0))
                    weights[config] += weight
                else:
                    weights[config] += weight * _LEFT_OUT_WEIGHT
        return sorted(candidates, key=lambda config: here[config] + sums[config] / weights[config])

    def _favourite(self) -> Config | None:
        """The choice with no store: the first suggestion, else the best by estimate, else the middle of the space."""
        advice, space = self._advice, self._advice.problem.space
        if (suggested := next(advice.suggestions(), None)) is not None:
            return suggested
        axes = {name: _ordered(values) for name, values in space.tunables.items()}
        centre = {name: len(values) // 2 for name, values in axes.items()}

        def off_centre(config: Config) -> float:
            offsets = ((axes[name].index(value) - centre[name]) / len(axes[name]) for name, value in config.items())
            return math.hypot(*offsets)

        sample = islice(space.sample(random.Random(0)), _SAMPLED)
        first = list(islice(sample, _ASKED))
        if self._objective is None and any(map(advice.estimate, first)):
            return min(chain(first, sample), key=lambda each: (advice.estimate(each) or math.inf, off_centre(each)))
        if space.size <= _SHORT or advice.problem.default is not None:
            return None
        middle = Config({name: values[centre[name]] for name, values in axes.items()})
        return middle if middle in space else min(chain(first, sample), key=off_centre, default=None)


def _leaders(related: Related) -> list[Config]:
    best = heapq.nsmallest(_LEADERS, related.costs, key=related.costs.__getitem__)
    return [config for config in best if related.costs[config] < math.inf]


def _handicaps(estimate: Callable[[Config], float | None], configs: Sequence[Config]) -> _Figures | None:
    """None if no config has an estimate. One that lacks it among others counts as middling."""
    logs = {config: math.log(guess) for config in configs if (guess := estimate(config))}
    if not logs:
        return None
    best, middling = min(logs.values()), statistics.median(logs.values())
    return {config: _BELIEF * (logs.get(config, middling) - best) for config in configs}


def _losses(related: Related, configs: Iterable[Config]) -> _Figures:
    """For those of the configs that the search has tried. A failure's is infinite."""
    costs = {config: related.costs[config] for config in configs if config in related.costs}
    best = min(costs.values(), default=0.0)
    if 0 < best < math.inf:
        return {config: math.log(cost / best) for config, cost in costs.items()}
    # An objective may be 0 or less, and then only its order says anything.
    ordered = sorted(costs.values())
    return {config: cost if cost == math.inf else ordered.index(cost) / _LEADERS for config, cost in costs.items()}


def _surprises(losses: _Figures, handicaps: _Figures) -> _Figures:
    """How much worse than estimated each config did, beside one that its search left out."""
    errors = {config: min(loss, _HOPELESS) - min(handicaps[config], _HOPELESS) for config, loss in losses.items()}
    usable = sorted(error for config, error in errors.items() if losses[config] < math.inf)
    left_out = usable[int(_LEFT_OUT_RANK * (len(usable) - 1))] + _WINNERS_LEAD / len(usable)
    return {config: _HOPELESS if losses[config] == math.inf else error - left_out for config, error in errors.items()}


def _ordered(values: Sequence[Any]) -> Sequence[Any]:
    is_sortable = not isinstance(values, range) and all(isinstance(value, int | float) for value in values)
    return sorted(values) if is_sortable else values
