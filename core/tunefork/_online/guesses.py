"""Configs for a call that must not be timed. They depend on the store and the call alone, so all ranks agree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from .._model.config import Config
from .._model.result import FAULTY, UNSAFE, Result, Trial
from .._model.search import Search
from .._run.history.prediction import Prediction
from .._run.history.related import MAX_RELATED, as_related
from .._run.history.seeds import find_seeds
from .._run.history.stored_search import StoredSearch
from .._run.plan import Plan
from .._store.folders import KeyFolder
from .call import Origin

_STRICTNESS = {None: 0, "vote": 1, "bits": 1, "reference": 2}
_NEIGHBOURS = 8
# No further neighbour is read for a prediction once so many trials have been, as the call is waiting.
_ENOUGH_TRIALS = 400
_PREDICTED = 4
_SUGGESTIONS = 32
_SCANNED = 2_000


Guess = tuple[Config, Origin, Result | None]
"""A config, where it came from, and the stored search that it was ranked in, if any."""

_Neighbour = tuple[KeyFolder, list[Result]]


def guesses(plan: Plan) -> Iterator[Guess]:
    """Configs for the call, best first and perhaps with repeats: stored ones, the nearest shapes', unmeasured ones."""
    if plan.problem.as_written:
        yield from _winner_or_written(plan)
        return
    failed: set[Config | None] = set()
    last_resort: list[Config] = []
    for config, origin, result in chain(_stored(plan, failed), _nearby(plan, failed, last_resort), _unmeasured(plan)):
        if (origin == "stored" or config not in failed) and not plan.advice.reject(config):
            yield config, origin, result
    yield from ((config, "nearest", None) for config in last_resort if not plan.advice.reject(config))


def _winner_or_written(plan: Plan) -> Iterator[Guess]:
    """Only a config that has beaten the launch as written at this very key may take its place."""
    problem, stored_search = plan.problem, plan.stored_search
    if stored_search is not None:
        for result in stored_search.results_in(stored_search.key_folder)[0]:
            config = stored_search.codec.decode(result.best.config)
            if config is not None and (result.checked or problem.check is False or config == problem.default):
                yield config, "stored", stored_search.codec.thaw_result(result)
    plan.explain()
    assert problem.default is not None
    yield problem.default, "heuristic", None


def _stored(plan: Plan, failed: set[Config | None]) -> Iterator[Guess]:
    """The ranked configs of this key. It adds what failed there to `failed`."""
    if (stored_search := plan.stored_search) is None:
        return
    decode = stored_search.codec.decode
    results, decided = stored_search.results_in(stored_search.key_folder)
    for result in sorted(decided, key=lambda each: each.checked is None):
        # What a stricter check has caught does not win by a laxer one.
        stricter = [each for each in results if _STRICTNESS[each.checked] > _STRICTNESS[result.checked]]
        caught = {trial.config for trial in _trials(stricter) if trial.status in FAULTY}
        thawed = stored_search.codec.thaw_result(result)
        if (own := stored_search.tie_breaker(result)) is not None and stored_search.codec.freeze(own) not in caught:
            yield own, "stored", thawed
        for trial in result.ranked:
            if trial.config not in caught and (config := decode(trial.config)) is not None:
                yield config, "stored", thawed
    failed.update(decode(trial.config) for trial in _trials(results) if trial.time_us is None)
    plan.explain()


def _nearby(plan: Plan, failed: set[Config | None], last_resort: list[Config]) -> Iterator[Guess]:
    """The best that the nearest keys predict, and then their winners. It adds what was unsafe there to `failed`.

    The nearest key's winner goes into `last_resort`. If every config has failed somewhere, it is the likeliest to hold.
    """
    if (stored_search := plan.stored_search) is None:
        return
    decode = stored_search.codec.decode
    unread = islice(_neighbours(stored_search, failed), _NEIGHBOURS)
    read: list[_Neighbour] = []
    count = 0
    for key_folder, results in unread:
        if not read:
            winners = (decode(result.best.config) for result in results)
            last_resort += (config for config in winners if config is not None and config not in failed)
        read.append((key_folder, results))
        count += sum(len(result.trials) for result in results)
        if count >= _ENOUGH_TRIALS:
            break
    own = (stored_search.tie_breaker(results[0]) for _, results in read)
    yield from ((config, "nearest", None) for config in own if config is not None)
    predicted = (config for config in _predicted(plan, stored_search, read) if config not in failed)
    yield from ((config, "nearest", None) for config in islice(predicted, _PREDICTED))
    for _, results in chain(read, unread):
        for result in results:
            if (config := decode(result.best.config)) is not None:
                yield config, "nearest", None


def _neighbours(stored_search: StoredSearch, failed: set[Config | None]) -> Iterator[_Neighbour]:
    """The other keys that have winners, nearest first. It adds what was unsafe to `failed` as it reads on."""
    for key_folder in stored_search.key_folder.neighbours():
        results, decided = stored_search.results_in(key_folder)
        failed.update(stored_search.codec.decode(trial.config) for trial in _trials(results) if trial.status in UNSAFE)
        if decided:
            yield key_folder, decided


def _predicted(plan: Plan, stored_search: StoredSearch, neighbours: Sequence[_Neighbour]) -> Iterator[Config]:
    """The prediction's configs, as far as the neighbours vouch for them. A guess is launched with no check of its own.

    Each has passed at some key, and each of its values at the nearest. Once any config has been wrong or has crashed,
    the kernel is known to have limits, and only those that have themselves passed at the nearest key will do.
    """
    if not neighbours:
        return
    advice, objective = plan.advice, plan.problem.objective
    everywhere, nearest = [result for _, results in neighbours for result in results], neighbours[0][1]
    strictness = max(_STRICTNESS[result.checked] for result in nearest)

    def passed(results: list[Result]) -> set[Config]:
        checked = [result for result in results if _STRICTNESS[result.checked] >= strictness]
        configs = {trial.config for trial in _trials(checked) if trial.status == "ok"}
        return {config for config in map(stored_search.codec.decode, configs) if config is not None}

    vouched = passed(nearest)
    if not any(trial.status in UNSAFE for trial in _trials(everywhere)):
        values = {item for config in vouched for item in config.items()}
        broken = {stored_search.codec.decode(trial.config) for trial in _trials(nearest) if trial.time_us is None}
        vouched |= {config for config in passed(everywhere) - broken if values.issuperset(config.items())}
    related = [
        as_related(stored_search, advice, objective, key_folder, results[::-1])
        for key_folder, results in neighbours[:MAX_RELATED]
    ]
    ranked = Prediction(advice, lambda: list(filter(None, related)), objective).ranked()
    yield from (config for config in ranked if config in vouched and not advice.reject(config))


def _unmeasured(plan: Plan) -> Iterator[Guess]:
    """The default, imported configs, the prediction with no store, the suggestions, and the rest of the space."""
    advice, problem = plan.advice, plan.problem
    search = Search(space=problem.space, deferred=advice.defer)
    listed = iter(problem.space) if problem.space.size <= _SCANNED else problem.space.sample(search.rng)
    rest = search.deferred_last(islice(listed, _SCANNED))
    default = [] if problem.default is None else [problem.default]
    imported = find_seeds(plan.stored_search.key_folder, advice, certain=True) if plan.stored_search else []
    yield from ((config, "heuristic", None) for config in chain(default, imported))
    favourite = Prediction(advice, tuple, problem.objective).ranked()
    for config in chain(favourite, islice(advice.suggestions(), _SUGGESTIONS), rest):
        yield config, "heuristic", None


def _trials(results: list[Result]) -> Iterator[Trial]:
    return (trial for result in results for trial in result.trials)
