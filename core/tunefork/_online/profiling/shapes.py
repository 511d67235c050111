"""Counts the calls of self-tuning functions by their sizes, for `tunefork profile --shapes`.

The GPU's profiler cannot tell one launch's sizes from another's, so they are counted on the host.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import attrs

from ..._model.problem import Problem
from ..._run.environment import session
from ..._store.rules.traits import traits_of
from ..._system.workers import in_worker
from ..call import Choice

_CALLS: Counter[tuple[str, tuple[tuple[str, int], ...]]] = Counter()
"""By the function's name and its integer traits."""


def counted(problem: Problem, choice: Choice) -> Choice:
    """The choice. If the command has asked for that, one that counts this call and each later one of the same sizes."""
    if not session().get("shapes") or in_worker() or problem.as_written or choice.provisional or choice.interim:
        return choice
    sizes = tuple((name, value) for name, value in traits_of(problem.arguments).items() if type(value) is int)
    key, holds_while = (problem.name, sizes), choice.holds_while

    def count() -> bool:
        _CALLS[key] += 1
        return holds_while is None or holds_while()

    _CALLS[key] += 1
    return attrs.evolve(choice, per_size=True, holds_while=count)


def forget_calls() -> None:
    _CALLS.clear()


def calls_of(function: str) -> list[dict[str, Any]]:
    """The `sizes` and `calls` of each kind of call that a function has had."""
    return [{"sizes": dict(sizes), "calls": calls} for (name, sizes), calls in list(_CALLS.items()) if name == function]
