"""Makes failing cases small, one size at a time. Configs that fail at the same case are shrunk together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

import attrs

from ..._model.config import Config
from ..._model.result import FAULTY, Trial
from .shapes import Case, tile_sizes


@attrs.frozen
class Sighting:
    """One config's failure at one case."""

    trial: Trial
    case: Case
    witnesses: Sequence[Config]
    """The configs that were sound at that case."""


Retry = Callable[[Case, Sequence[Sighting]], Sequence[Sighting]]
"""Runs failed configs at another case, and gives the failures seen there."""


def shrink(sightings: Sequence[Sighting], names: Collection[str], retry: Retry) -> Iterator[Sighting | None]:
    """Yields each failure that is smaller than its config's last, and None before each run, so the caller can stop.

    Only the sizes in `names` change. A failure must stay of its kind: a wrong answer does not shrink to an exception.
    """
    current = {each.trial.config: each for each in sightings}
    tried: dict[Config, set[Case]] = {config: set() for config in current}
    while True:
        # Each round takes one step for every config, so a budget that ends early has helped them all alike.
        steps: dict[Case, list[Sighting]] = {}
        for config, sighting in current.items():
            if case := next((each for each in _smaller(sighting, names) if each not in tried[config]), None):
                tried[config].add(case)
                steps.setdefault(case, []).append(sighting)
        if not steps:
            return
        for case, group in steps.items():
            yield None
            for again in retry(case, group):
                if _kind(again) == _kind(current[again.trial.config]):
                    current[again.trial.config] = again
                    yield again


def _kind(sighting: Sighting) -> str:
    return "wrong" if sighting.trial.status in FAULTY else sighting.trial.status


def _smaller(sighting: Sighting, names: Collection[str]) -> Iterator[Case]:
    """The boldest steps come first: each size at 1, then at a few, then around the config's own tiles."""
    case, shape = sighting.case, sighting.case.shape
    tiles = tile_sizes(sighting.trial.config.values())
    around_tiles = {count * tile + step for tile in tiles for count, step in ((1, -1), (1, 0), (1, 1), (2, 0), (2, 1))}
    if any(shape[name] > 1 for name in names):
        yield case.resized(dict.fromkeys(names, 1))
    for sizes in ([1], [2, 3], sorted(around_tiles)):
        for name in names:
            yield from (case.resized({name: size}) for size in sizes if size < shape[name])
    for name in names:
        halves = (shape[name] // 2, shape[name] // 2 + 1)
        yield from (case.resized({name: size}) for size in halves if 1 <= size < shape[name])
