"""A run as a strategy sees it."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from .config import Config
from .result import Trial
from .space import Space

_MAX_HELD_BACK = 10_000


@attrs.frozen(kw_only=True, eq=False)
class Related:
    """A stored search of the same kernel at another shape or dtype, on another device, or in another version."""

    distance: float
    """About the number of doublings between the two shapes. Any other difference adds to it."""
    costs: Mapping[Config, float]
    """Of the configs that are in this search's space. A failure is infinite, and at least one is not."""
    compiled: bool = False
    """Whether its binaries probably serve this search too."""
    estimate: Callable[[Config], float | None] = lambda config: None
    """As `Search.estimate`, for that problem."""


@attrs.define(kw_only=True, eq=False)
class Search:
    """The state of a search. The loop keeps it current between proposals; a strategy only reads it."""

    space: Space
    default: Config | None = None
    """The config to beat, which the loop tries first. It may lie outside the space."""
    rng: random.Random = attrs.Factory(lambda: random.Random(0))
    """Seeded. Draw all randomness from here, and a run is repeatable."""
    suggestions: Iterator[Config] = attrs.Factory(lambda: iter(()))
    """What the heuristics would try first. It may be endless."""
    deferred: Callable[[Config], bool] = lambda config: False
    """Whether a heuristic wants a config tried last."""
    estimate: Callable[[Config], float | None] = lambda config: None
    """A heuristic's guess at a config's time, in any unit."""
    related: Callable[[], Sequence[Related]] = tuple
    """Reads the nearest stored searches."""
    predicted: Callable[[], Config | None] = lambda: None
    """The config that those searches and the heuristics expect to be the fastest, if there is anything to go by."""
    objective: str | None = None
    """The metric to minimise, or None for time."""
    max_trials: int | None = None
    limited: bool = False
    """Whether the user set a time or trial budget. Without one, a strategy decides when to stop."""
    width: int = 1
    """How many pending trials keep the provider busy."""
    pending: set[Config] = attrs.Factory(set)
    trials: dict[Config, Trial] = attrs.Factory(dict)
    """The latest trial of each finished config."""
    history: list[Trial] = attrs.Factory(list)
    """Every trial as it arrived, revisions included. It only grows."""

    def cost(self, trial: Trial) -> float | None:
        """What the search minimises: the time, or the metric that the user chose. None for a failure."""
        return trial.cost(self.objective)

    def tried(self, config: Config) -> bool:
        return config in self.trials or config in self.pending

    def deferred_last(self, configs: Iterable[Config]) -> Iterator[Config]:
        """`configs`, with the deferred ones moved to the end. At most 10,000 are held back at a time."""
        held: deque[Config] = deque()
        for config in configs:
            if not self.deferred(config):
                yield config
                continue
            held.append(config)
            if len(held) > _MAX_HELD_BACK:
                yield held.popleft()
        yield from held
