"""Finds tunables by their names."""

import functools
import random
import re
from itertools import islice

from tunefork import Config, Heuristic, Problem, Space

_SCANNED, _SUGGESTED = 500, 8


def sized(problem: Problem, pattern: re.Pattern[str]) -> dict[str, re.Match[str]]:
    """The tunables whose names match, and whose values are sizes."""
    return _sized(problem.space, pattern)


@functools.lru_cache(maxsize=32)
def _sized(space: Space, pattern: re.Pattern[str]) -> dict[str, re.Match[str]]:
    return {
        name: match
        for name, values in space.tunables.items()
        if (match := pattern.fullmatch(name)) and all(type(value) is int and value > 0 for value in values[:64])
    }


def best_estimated(heuristic: Heuristic, problem: Problem) -> list[Config]:
    """The few configs with the lowest estimates, out of a fixed sample of the space."""
    sample = islice(problem.space.sample(random.Random(0)), _SCANNED)
    return sorted(sample, key=lambda config: heuristic.estimate(problem, config) or 0)[:_SUGGESTED]
