"""Finds the configs with the lowest estimates, without estimating a whole space."""

import math
import random
from collections.abc import Sequence
from itertools import islice
from typing import Any

from tunefork import Config, Heuristic, Problem

_SAMPLED, _SUGGESTED, _MAX_DESCENTS = 300, 8, 40


def best_estimated(heuristic: Heuristic, problem: Problem) -> list[Config]:
    """The few configs with the lowest estimates: the best of a fixed sample, improved from neighbour to neighbour.

    Of configs that the estimate cannot tell apart, the one with the most usual values comes first.
    """
    space, usual = problem.space, usual_values(problem)

    def rank(config: Config) -> tuple[float, int]:
        return heuristic.estimate(problem, config) or math.inf, len(config.items() - usual.items())

    ranks = {config: rank(config) for config in islice(space.sample(random.Random(0)), _SAMPLED)}
    best, explored = sorted(ranks, key=ranks.__getitem__)[:_SUGGESTED], set[Config]()
    while space.size > _SAMPLED and len(explored) < _MAX_DESCENTS and not explored.issuperset(best):
        start = next(config for config in best if config not in explored)
        explored.add(start)
        found = {config: rank(config) for config in space.neighbours(start) if config not in ranks}
        ranks.update(found)
        best = sorted([*best, *found], key=ranks.__getitem__)[:_SUGGESTED]
    return [config for config in best if ranks[config][0] < math.inf]


def usual_values(problem: Problem) -> dict[str, Any]:
    """For tunables of which nothing is known: the default's values, or else those in the middle."""
    if problem.default is not None and problem.default in problem.space:
        return {**_middles(problem), **problem.default}
    return _middles(problem)


def _middles(problem: Problem) -> dict[str, Any]:
    return {name: _ordered(values)[len(values) // 2] for name, values in problem.space.tunables.items()}


def _ordered(values: Sequence[Any]) -> Sequence[Any]:
    """Numbers by size, and a switch as off and on, so that the order in which they were listed does not count."""
    if isinstance(values, range) or not all(isinstance(value, int | float) for value in values):
        return values
    return sorted(values)
