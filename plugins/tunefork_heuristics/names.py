"""Finds tunables by their names."""

import functools
import re

from tunefork import Problem, Space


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
