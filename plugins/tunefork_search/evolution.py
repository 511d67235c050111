"""The strategy `evolution`, a small genetic search."""

from collections.abc import Iterator
from itertools import chain, islice

import attrs

from tunefork import Config, Search, Strategy

from .untried import untried

_TRIES = 30


@attrs.frozen
class Evolution(Strategy):
    """Breeds the fastest configs so far. With no budget, it ends when three populations in a row bring no gain."""

    population: int = attrs.field(
        default=8, validator=attrs.validators.ge(2), metadata={"help": "how many of the fastest configs breed"}
    )

    def propose(self, search: Search) -> Iterator[Config | None]:
        fresh = untried(search)
        suggested = islice(search.suggestions, self.population // 2)
        yield from islice(chain(suggested, fresh), max(self.population, search.width))
        parents: dict[Config, float] = {}
        read, gained_at = 0, 0
        while True:
            leader = next(iter(parents), None)
            for trial in search.history[read:]:
                parents.pop(trial.config, None)
                if (cost := search.cost(trial)) is not None:
                    parents[trial.config] = cost
            parents = dict(sorted(parents.items(), key=lambda item: item[1])[: self.population])
            read = len(search.history)
            if next(iter(parents), None) != leader:
                gained_at = len(search.trials)
            stale = parents and len(search.trials) - gained_at >= 3 * max(self.population, search.width)
            config = None
            if len(search.pending) < search.width and (search.limited or not stale):
                children = (_child(search, list(parents)) for _ in range(_TRIES if parents else 0))
                viable = (c for c in children if c in search.space and not search.tried(c) and not search.deferred(c))
                config = next(chain(viable, fresh), None)
            if config is None and not search.pending:
                return
            yield config


def _child(search: Search, parents: list[Config]) -> Config:
    """Each value from one of two parents, the faster the likelier. Half of all children then take a step."""
    rng = search.rng
    first, second = (parents[min(rng.randrange(len(parents)), rng.randrange(len(parents)))] for _ in range(2))
    child = Config({name: rng.choice([value, second.get(name, value)]) for name, value in first.items()})
    if rng.random() < 0.5:
        return rng.choice([*search.space.neighbours(child)] or [child])
    return child
