"""Finds the stored searches that say the most about a new one."""

from __future__ import annotations

import functools
import math
from itertools import chain, islice

import attrs

from ..._model.search import Related
from ..._store.folders import key_folders
from ..._store.keys import Key, distance
from ..heuristics import Advice
from .stored_search import StoredSearch

MAX_RELATED = 6
MAX_SCANNED = 2000
# Each as so many doublings of a size.
_OTHER_VALUE, _OTHER_DEVICE, _OTHER_VERSION = 2.0, 2.0, 0.5


def find_related(stored_search: StoredSearch, advice: Advice, objective: str | None) -> list[Related]:
    """Other shapes, dtypes, devices and versions of the kernel, nearest first."""
    own, problem = stored_search.key_folder, advice.problem
    scanned = islice(chain(own.siblings(), key_folders(own.root, own.key.kernel, but=own.key.edition)), MAX_SCANNED)
    related: list[Related] = []
    for gap, _, key_folder in sorted((_gap(own.key, each.key), each.key.id, each) for each in scanned)[
        : 4 * MAX_RELATED
    ]:
        results = [record.result for record in key_folder.records().values()]
        trials = ((stored_search.codec.decode(trial.config), trial) for result in results for trial in result.trials)
        costs = {config: trial.cost(objective) for config, trial in trials if config is not None}
        if any(cost is not None for cost in costs.values()):
            there = attrs.evolve(problem, shape=results[-1].shape, dtype=results[-1].dtype, device=results[-1].device)
            related.append(
                Related(
                    distance=gap,
                    costs={config: math.inf if cost is None else cost for config, cost in costs.items()},
                    compiled=key_folder.key.edition == own.key.edition
                    and distance(own.key.call, key_folder.key.call) < math.inf,
                    estimate=functools.partial(advice.estimate, problem=there),
                )
            )
        if len(related) == MAX_RELATED:
            break
    return related


def _gap(key: Key, other: Key) -> float:
    names = sorted({*key.call, *other.call})
    parts = [distance({name: key.call.get(name)}, {name: other.call.get(name)}) for name in names]
    # One change of dtype shows in many parts.
    gap = sum(part for part in parts if part < math.inf) + _OTHER_VALUE * (math.inf in parts)
    versions = (key.source != other.source) + (key.toolchain != other.toolchain)
    return gap + _OTHER_DEVICE * (key.device != other.device) + _OTHER_VERSION * versions
