"""Configs for a call that must not be timed. They depend on the store and the call alone, so all ranks agree."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice
from typing import Literal

from ._config import Config
from ._plan import Plan
from ._result import Result
from ._search import Search
from .store._memory import Memory
from .store._shelves import Shelf

Origin = Literal["tuned", "stored", "nearest", "heuristic"]

_NEIGHBOURS = 8
_SUGGESTIONS = 32
_SCANNED = 2_000


def guesses(plan: Plan) -> Iterator[tuple[Config, Origin, Result | None]]:
    """Best first, and perhaps with repeats: stored winners, the nearest shapes' winners, then the heuristics."""
    advice, problem = plan.advice, plan.advice.problem
    failed: set[Config | None] = set()
    if (memory := plan.memory) is not None:
        for result in _results(memory, memory.shelf):
            failed |= {memory.revival.revive(trial.config) for trial in result.trials if trial.time_us is None}
            for trial in result.ranked:
                if (config := memory.revival.revive(trial.config)) is not None and not advice.reject(config):
                    yield config, "stored", result
        plan.explain()
        tuned = filter(None, (_results(memory, shelf) for shelf in memory.shelf.neighbours()))
        for result in chain.from_iterable(islice(tuned, _NEIGHBOURS)):
            config = memory.revival.revive(result.best.config)
            if config is not None and config not in failed and not advice.reject(config):
                yield config, "nearest", None
            failed |= {memory.revival.revive(trial.config) for trial in result.trials if trial.status == "wrong"}
    search = Search(space=problem.space, deferred=advice.defer)
    listed = iter(problem.space) if problem.space.size <= _SCANNED else problem.space.sample(search.rng)
    rest = search.deferred_last(islice(listed, _SCANNED))
    first = [] if problem.default is None else [problem.default]
    for config in chain(first, islice(advice.suggestions(), _SUGGESTIONS), rest):
        if config not in failed and not advice.reject(config):
            yield config, "heuristic", None


def _results(memory: Memory, shelf: Shelf) -> list[Result]:
    """That of this very search first, as `tune` mode would use it, and then the newest."""
    records = shelf.records()
    names = sorted(records, key=lambda name: name == f"{memory.name}.json")
    return [records[name].result for name in reversed(names)]
