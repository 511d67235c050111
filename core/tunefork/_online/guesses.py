"""Configs for a call that must not be timed. They depend on the store and the call alone, so all ranks agree."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice
from typing import Literal

from .._model.config import Config
from .._model.result import FAULTY, Result
from .._model.search import Search
from .._run.history.seeds import find_seeds
from .._run.history.stored_search import StoredSearch
from .._run.plan import Plan
from .._store.folders import KeyFolder

Origin = Literal["tuned", "stored", "nearest", "heuristic"]

_STRICTNESS = {None: 0, "vote": 1, "reference": 2}
_NEIGHBOURS = 8
_SUGGESTIONS = 32
_SCANNED = 2_000


def guesses(plan: Plan) -> Iterator[tuple[Config, Origin, Result | None]]:
    """Best first, and perhaps with repeats: stored winners, the nearest shapes' winners, then unmeasured configs."""
    advice, problem = plan.advice, plan.advice.problem
    failed: set[Config | None] = set()
    if (memory := plan.memory) is not None:
        results = _results(memory, memory.key_folder)
        for result in sorted(results, key=lambda each: each.checked is None):
            # What a stricter check has caught does not win by a laxer one.
            stricter = (each for each in results if _STRICTNESS[each.checked] > _STRICTNESS[result.checked])
            caught = {trial.config for each in stricter for trial in each.trials if trial.status in FAULTY}
            for trial in result.ranked:
                config = memory.codec.decode(trial.config)
                if config is not None and trial.config not in caught and not advice.reject(config):
                    yield config, "stored", result
        failed |= {memory.codec.decode(t.config) for each in results for t in each.trials if t.time_us is None}
        plan.explain()
        tuned = filter(None, (_results(memory, key_folder) for key_folder in memory.key_folder.neighbours()))
        for results in islice(tuned, _NEIGHBOURS):
            failed |= {memory.codec.decode(t.config) for each in results for t in each.trials if t.status in FAULTY}
            for config in (memory.codec.decode(each.best.config) for each in results):
                if config is not None and config not in failed and not advice.reject(config):
                    yield config, "nearest", None
    search = Search(space=problem.space, deferred=advice.defer)
    listed = iter(problem.space) if problem.space.size <= _SCANNED else problem.space.sample(search.rng)
    rest = search.deferred_last(islice(listed, _SCANNED))
    first = [] if problem.default is None else [problem.default]
    imported = [] if memory is None else find_seeds(memory.key_folder, advice, certain=True)
    for config in chain(first, imported, islice(advice.suggestions(), _SUGGESTIONS), rest):
        if config not in failed and not advice.reject(config):
            yield config, "heuristic", None


def _results(memory: StoredSearch, key_folder: KeyFolder) -> list[Result]:
    """That of this very search first, as `tune` mode would use it, and then the newest."""
    records = key_folder.records()
    names = sorted(records, key=lambda name: name == f"{memory.name}.json")
    return [records[name].result for name in reversed(names)]
