"""Finds the stored searches that say the most about a new one."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from itertools import chain, islice

import attrs

from ..._model.result import Result
from ..._model.search import Related
from ..._store.folders import KeyFolder, key_folders
from ..._store.keys import Key, distance
from ..heuristics import Advice
from .stored_search import StoredSearch

MAX_RELATED = 6
MAX_SCANNED = 2000
# Each as so many doublings of a size.
_OTHER_VALUE, _OTHER_DEVICE, _OTHER_VERSION = 2.0, 2.0, 0.5


def find_related(stored_search: StoredSearch, advice: Advice, objective: str | None) -> list[Related]:
    """Other shapes, dtypes, devices and versions of the kernel, nearest first."""
    own = stored_search.key_folder
    scanned = islice(chain(own.siblings(), key_folders(own.root, own.key.kernel, but=own.key.edition)), MAX_SCANNED)
    nearest = sorted(scanned, key=lambda each: (_gap(own.key, each.key), each.key.id))[: 4 * MAX_RELATED]
    found = (
        as_related(stored_search, advice, objective, each, [record.result for record in each.records().values()])
        for each in nearest
    )
    return list(islice(filter(None, found), MAX_RELATED))


def as_related(
    stored_search: StoredSearch, advice: Advice, objective: str | None, other: KeyFolder, results: Sequence[Result]
) -> Related | None:
    """What another key's results, oldest first, say about this problem's configs. None if none of them worked there."""
    own = stored_search.key_folder.key
    trials = ((stored_search.codec.decode(trial.config), trial) for result in results for trial in result.trials)
    measured = {config: trial.cost(objective) for config, trial in trials if config is not None}
    costs = {config: math.inf if cost is None else cost for config, cost in measured.items()}
    if (lowest := min(costs.values(), default=math.inf)) == math.inf:
        return None
    latest = results[-1]
    winner = stored_search.codec.decode(latest.best.config)
    if winner is not None and latest.objective == objective:
        # It has won the final, whatever time another config had in a few early samples.
        costs = {winner: lowest, **{config: cost for config, cost in costs.items() if config != winner}}
    there = attrs.evolve(advice.problem, shape=latest.shape, dtype=latest.dtype, device=latest.device)
    return Related(
        distance=_gap(own, other.key),
        costs=costs,
        compiled=other.key.edition == own.edition and distance(own.call, other.key.call) < math.inf,
        estimate=functools.partial(advice.estimate, problem=there),
    )


def _gap(key: Key, other: Key) -> float:
    names = sorted({*key.call, *other.call})
    parts = [distance({name: key.call.get(name)}, {name: other.call.get(name)}) for name in names]
    # One change of dtype shows in many parts.
    gap = sum(part for part in parts if part < math.inf) + _OTHER_VALUE * (math.inf in parts)
    versions = (key.source != other.source) + (key.toolchain != other.toolchain)
    return gap + _OTHER_DEVICE * (key.device != other.device) + _OTHER_VERSION * versions
