"""Keeps a pool of candidates and a model of their times, and picks the next one to try."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork import Config, Search

from .encoding import Encoding
from .gaussian_process import Process, log_expected_gain
from .prior import Prior
from .products import times

_POOL, _REFILL = 2500, 64
_SUGGESTED, _SUGGESTED_FIRST = 64, 4
_SPREAD_OUT, _AWAY_FROM_DEFAULT = 6, 4
_LEADERS, _SINGLE_MOVES, _DOUBLE_MOVES = 4, 100, 100
# The model is made from the best and the latest trials, so that its cost stays flat.
_MAX_POINTS = 160
_TREND = 0.1**0.5
_ODDITY = 0.4
# Seconds for a trial beside its compile.
_TRIAL_S = 0.1
# The heuristics are asked about so many configs one by one, and then about so many more in the order of their promise.
_FIRST_ASKED, _MAX_ASKED = 40, 600


@functools.cache
def _normal_scores(count: int) -> NDArray[Any]:
    """For each rank, in halves, as ties share the mean of theirs."""
    return np.array([statistics.NormalDist().inv_cdf((half + 1) / (2 * count)) for half in range(2 * count - 1)])


class Surrogate:
    """The model of one search: a pool of configs, and what the trials so far say about each of them."""

    def __init__(self, search: Search) -> None:
        self._search, self._encoding = search, Encoding(search.space)
        self._random = search.space.sample(search.rng)
        self._configs: list[Config] = []
        self._places: dict[Config, int] = {}
        self._open, self._expected, self._compiled = np.zeros(0, dtype=bool), np.zeros(0), np.zeros(0, dtype=bool)
        self._costs: dict[int, float] = {}
        self._compiles_s: dict[int, float] = {}
        self._deferred: set[int] = set()
        self._explored: set[int] = set()
        self._read, self._fitted_at, self._asked_at = 0, 0, 0
        suggested, sample = list(islice(search.suggestions, _SUGGESTED)), list(islice(self._random, _POOL))
        self.related = search.related()
        self._prior = Prior(search, self.related, self._encoding, sample)
        trends = len(self._encoding.trends) + self._prior.count
        self._process = Process(self._encoding.groups, self._encoding.weights, trends)
        steps = [] if search.default is None else list(search.space.neighbours(search.default))
        predicted = [] if (first := search.predicted()) is None else [first]
        self._admit([*sample, *suggested, *predicted, *self._prior.leaders, *steps])
        self._openings = self._open_with(predicted, suggested, steps)
        self._log_price = np.zeros(0)

    def most_promising(self) -> Config | None:
        """The next config to try, or None once every config has been tried."""
        self._catch_up()
        place = next((each for each in self._openings if self._open[each] and not self._is_deferred(each)), None)
        if place is None:
            if self._open.sum() <= len(self._deferred):
                self._admit(islice(self._random, _POOL))
            if not self._open.any():
                return None
            place = self._best_place()
        self._take(place)
        return self._configs[place]

    def _open_with(self, predicted: list[Config], suggested: list[Config], steps: list[Config]) -> Iterator[int]:
        """The prediction, and with no prior some suggestions. Then `steps` from the default, or points far apart."""
        openers = (predicted or suggested[:1]) if self._prior.count else [*predicted, *suggested[:_SUGGESTED_FIRST]]
        yield from (self._places[config] for config in openers)
        # A prediction with nothing behind it is the middle of the space, and to keep far from that leaves only corners.
        middle = [] if self._prior.count or suggested else [self._places[config] for config in predicted]
        features, rng = self._process.features, self._search.rng
        plain, wanted = np.argsort(self._expected[:600], kind="stable")[:150], 0 if self._prior.count else _SPREAD_OUT
        if self._prior.follows_default:
            yield from (self._places[config] for config in steps)
            # In case the default is poor.
            plain, wanted = np.arange(min(len(features), 150)), len(self._process.points) + _AWAY_FROM_DEFAULT
        for _ in range(4 * _SPREAD_OUT):
            if len(points := [place for place in self._process.points if place not in middle]) >= wanted:
                return
            gaps = np.abs(features[plain][:, None] - features[points]).sum(2).min(1, initial=np.inf)
            yield int(plain[np.argsort(-gaps, kind="stable")[rng.randrange(1 + len(plain) // 4)]])

    def _best_place(self) -> int:
        """The untried config with the highest expected gain for its price. Deferred ones come last."""
        process = self._process
        finished = list(self._costs)
        for leader in sorted(finished, key=self._costs.__getitem__)[:_LEADERS]:
            if leader not in self._explored and self._costs[leader] < math.inf:
                self._explored.add(leader)
                self._admit(self._around(self._configs[leader]))
        scores = self._scores(finished)
        if len(finished) >= max(8, self._fitted_at + max(3, min(self._fitted_at, _MAX_POINTS) // 8)):
            self._refit(scores)
        errors = np.array([scores.get(place, np.nan) for place in process.points]) - self._expected[process.points]
        level = float(np.nanmean(errors)) if finished else 0.0
        means, spreads = process.predict(errors - level)
        means = means + self._expected + level
        best = min([*scores.values(), *means[process.points]], default=means.min())
        promise = log_expected_gain(best, means, spreads) - self._price()
        promise[~self._open] = -np.inf
        promise[list(self._deferred)] -= 1e6
        for _ in range(_FIRST_ASKED):
            place = int(promise.argmax())
            if place in self._deferred or not self._is_deferred(place):
                break
            promise[place] -= 1e6
        else:
            asked = map(int, np.argsort(-promise, kind="stable")[: min(self._open.sum(), _MAX_ASKED)])
            place = next((each for each in asked if each not in self._deferred and not self._is_deferred(each)), place)
        return place

    def _scores(self, finished: list[int]) -> dict[int, float]:
        """Normal scores of the ranks, with failures last, so that neither outliers nor failures distort the model."""
        if len(finished) < 3 and self._prior.count and all(self._costs[place] < math.inf for place in finished):
            return {place: self._expected[place] for place in finished}
        costs = np.array([self._costs[place] for place in finished])
        ordered = np.sort(costs)
        halves = np.searchsorted(ordered, costs, "left") + np.searchsorted(ordered, costs, "right") - 1
        table = _normal_scores(min(len(costs), 4 * _MAX_POINTS))
        return dict(zip(finished, table[halves * len(table) // max(1, 2 * len(costs) - 1)].tolist(), strict=True))

    def _refit(self, scores: dict[int, float]) -> None:
        self._fitted_at = len(scores)
        best = sorted(scores, key=scores.__getitem__)[: _MAX_POINTS // 2]
        kept = list(islice(dict.fromkeys([*best, *reversed(scores)]), _MAX_POINTS))
        errors = np.array([scores[place] for place in kept]) - self._expected[kept]
        self._process.fit(kept, errors - errors.mean())
        self._process.condition_on([*kept, *(place for place in self._process.points if place not in scores)])
        self._admit(islice(self._random, _REFILL))
        if self._fitted_at >= 2 * self._asked_at:  # Heuristics learn too.
            self._deferred, self._asked_at = set(), self._fitted_at
        self._log_price = np.zeros(0)

    def _price(self) -> NDArray[Any]:
        """In logarithms of expected gain, what each config's compile counts against it."""
        if len(self._log_price) != len(self._configs):
            trends = np.c_[self._process.features[:, self._encoding.trends] - 0.5, np.ones(len(self._configs))]
            seconds = np.full(len(trends), 0.5)
            fresh = [place for place in self._compiles_s if not self._compiled[place]]
            if len(fresh) >= 4:
                known, logs = trends[fresh], np.log([self._compiles_s[place] + _TRIAL_S for place in fresh])
                slopes = np.linalg.solve(known.T @ known + 0.2 * np.eye(known.shape[1]), known.T @ (logs - logs.mean()))
                seconds = np.exp(logs.mean() + times(trends, slopes))
            # Where trials are counted, a cheap one uses up as much of the budget as a dear one.
            weight = 0.1 if self._search.max_trials else 0.5
            self._log_price = weight * np.log(np.where(self._compiled, np.minimum(seconds, _TRIAL_S), seconds))
        return self._log_price

    def _around(self, config: Config) -> Iterator[Config]:
        """All changes of one tunable, and some of two, as constraints often tie two together."""
        space, rng = self._search.space, self._search.rng
        moves = [(name, value) for name, values in space.tunables.items() if len(values) <= 64 for value in values]
        moves += [
            each for near in space.neighbours(config) for each in near.items() if len(space.tunables[each[0]]) > 64
        ]
        moves = [(name, value) for name, value in moves if config.get(name) != value]
        moves = moves if len(moves) <= _SINGLE_MOVES else rng.sample(moves, _SINGLE_MOVES)
        pairs = (rng.sample(moves, 2) for _ in range(_DOUBLE_MOVES if len(moves) > 1 else 0))
        changed = (Config({**config, **dict(change)}) for change in (*([move] for move in moves), *pairs))
        return (each for each in changed if each not in self._places and each in space)

    def _catch_up(self) -> None:
        """Read the trials that have finished or started since the last call."""
        search = self._search
        news, self._read = search.history[self._read :], len(search.history)
        tried = [
            config for config in (*(trial.config for trial in news), *search.pending) if config not in self._places
        ]
        self._admit(config for config in sorted(tried, key=str) if config in search.space)
        for config in (*(trial.config for trial in news), *search.pending):
            if (place := self._places.get(config)) is not None and self._open[place]:
                self._take(place)
        for trial in news:
            if (place := self._places.get(trial.config)) is not None:
                if (cost := search.cost(trial)) is not None and search.objective is not None:
                    cost += 1e-12 * max(1.0, abs(cost)) * math.log(trial.time_us or 1)  # Time breaks a tie.
                self._costs[place] = math.inf if cost is None else cost
                if trial.compile_s is not None:
                    self._compiles_s[place] = trial.compile_s

    def _take(self, place: int) -> None:
        self._open[place] = False
        self._deferred.discard(place)
        if len(self._process.points) < 2 * _MAX_POINTS:
            self._process.add(place)

    def _is_deferred(self, place: int) -> bool:
        if deferred := self._search.deferred(self._configs[place]):
            self._deferred.add(place)
        return deferred

    def _admit(self, configs: Iterable[Config]) -> None:
        """Add configs to the pool, unless they are in it."""
        new = [config for config in dict.fromkeys(configs) if config not in self._places]
        if not new:
            return
        self._places.update(zip(new, range(len(self._configs), len(self._configs) + len(new)), strict=True))
        self._configs += new
        features = self._encoding.encode(new)
        expected, doubts = self._prior.of(new, features)
        trends = np.hstack([_TREND * (features[:, self._encoding.trends] - 0.5), doubts]).astype(np.float32)
        self._process.extend(features, trends)
        self._expected = np.append(self._expected, expected + _ODDITY * features[:, self._encoding.oddities].sum(1))
        self._open = np.append(self._open, np.ones(len(new), dtype=bool))
        self._compiled = np.append(self._compiled, [config in self._prior.compiled for config in new])
