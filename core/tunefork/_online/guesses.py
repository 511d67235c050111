"""Configs for a call that must not be timed. They depend on the store and the call alone, so all ranks agree."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

from .._model.config import Config
from .._model.result import FAULTY, Result, Trial
from .._model.search import Search
from .._run.history.seeds import find_seeds
from .._run.history.stored_search import StoredSearch
from .._run.plan import Plan
from .._store.folders import KeyFolder
from .call import Origin

_STRICTNESS = {None: 0, "vote": 1, "bits": 1, "reference": 2}
_NEIGHBOURS = 8
_SUGGESTIONS = 32
_SCANNED = 2_000


Guess = tuple[Config, Origin, Result | None]
"""A config, where it came from, and the stored search that it was ranked in, if any."""


def guesses(plan: Plan) -> Iterator[Guess]:
    """Configs for the call, best first and perhaps with repeats: stored ones, the nearest shapes', unmeasured ones."""
    if plan.problem.as_written:
        yield from _winner_or_written(plan)
        return
    failed: set[Config | None] = set()
    for config, origin, result in chain(_measured(plan, failed), _unmeasured(plan)):
        if (origin == "stored" or config not in failed) and not plan.advice.reject(config):
            yield config, origin, result


def _winner_or_written(plan: Plan) -> Iterator[Guess]:
    """Only a config that has beaten the launch as written at this very key may take its place."""
    problem, stored_search = plan.problem, plan.stored_search
    if stored_search is not None:
        for result in _results(stored_search, stored_search.key_folder):
            config = stored_search.codec.decode(result.best.config)
            if config is not None and (result.checked or problem.check is False or config == problem.default):
                yield config, "stored", result
    plan.explain()
    assert problem.default is not None
    yield problem.default, "heuristic", None


def _measured(plan: Plan, failed: set[Config | None]) -> Iterator[Guess]:
    """The ranked configs of this key, then the winners of the nearest. It adds what failed there to `failed`."""
    if (stored_search := plan.stored_search) is None:
        return
    decode = stored_search.codec.decode
    results = _results(stored_search, stored_search.key_folder)
    for result in sorted(results, key=lambda each: each.checked is None):
        # What a stricter check has caught does not win by a laxer one.
        stricter = [each for each in results if _STRICTNESS[each.checked] > _STRICTNESS[result.checked]]
        caught = {trial.config for trial in _trials(stricter) if trial.status in FAULTY}
        for trial in result.ranked:
            if trial.config not in caught and (config := decode(trial.config)) is not None:
                yield config, "stored", result
    failed.update(decode(trial.config) for trial in _trials(results) if trial.time_us is None)
    plan.explain()
    nearby = (_results(stored_search, key_folder) for key_folder in stored_search.key_folder.neighbours())
    for results in islice(filter(None, nearby), _NEIGHBOURS):
        failed.update(decode(trial.config) for trial in _trials(results) if trial.status in FAULTY)
        for result in results:
            if (config := decode(result.best.config)) is not None:
                yield config, "nearest", None


def _unmeasured(plan: Plan) -> Iterator[Guess]:
    """The default, imported configs, the heuristics' suggestions, and then the rest of the space."""
    advice, problem = plan.advice, plan.problem
    search = Search(space=problem.space, deferred=advice.defer)
    listed = iter(problem.space) if problem.space.size <= _SCANNED else problem.space.sample(search.rng)
    rest = search.deferred_last(islice(listed, _SCANNED))
    default = [] if problem.default is None else [problem.default]
    imported = find_seeds(plan.stored_search.key_folder, advice, certain=True) if plan.stored_search else []
    for config in chain(default, imported, islice(advice.suggestions(), _SUGGESTIONS), rest):
        yield config, "heuristic", None


def _results(stored_search: StoredSearch, key_folder: KeyFolder) -> list[Result]:
    """The stored results of a key: the one made with the same settings first, then the newest first."""
    records = {name: record for name, record in key_folder.records().items() if stored_search.fits(record)}
    names = sorted(records, key=lambda name: name == f"{stored_search.name}.json")
    return [records[name].result for name in reversed(names)]


def _trials(results: list[Result]) -> Iterator[Trial]:
    return (trial for result in results for trial in result.trials)
