"""The strategy `local`, which steps from fast configs to their neighbours."""

import bisect
from collections.abc import Iterator
from itertools import chain, islice

import attrs

from tunefork import Config, Search, Strategy

from .untried import untried

# Once the descent has converged, every so many proposals one is random, to find other valleys.
_RANDOM_EVERY = 3


@attrs.frozen
class Local(Strategy):
    """Neighbour descent from the fastest configs so far. With no budget, it ends when no neighbour is faster."""

    starts: int = attrs.field(
        default=8, validator=attrs.validators.ge(1), metadata={"help": "how many configs to start from"}
    )
    beam: int = attrs.field(
        default=3, validator=attrs.validators.ge(1), metadata={"help": "how many of the fastest to descend from"}
    )

    def propose(self, search: Search) -> Iterator[Config | None]:
        fresh = untried(search)
        # At least a quarter of the starts are random, in case the suggestions are poor.
        suggested = islice(search.suggestions, self.starts - self.starts // 4)
        yield from islice(chain(suggested, fresh), max(self.starts, search.width))
        frontier = _Frontier(search)
        wandered = 0
        while True:
            if len(search.pending) >= search.width:
                yield None
                continue
            config = frontier.next_move(self.beam)
            if config is None:
                if frontier.found and not search.limited and not search.pending:
                    return
                wandered += 1
                if wandered % _RANDOM_EVERY and (search.limited or search.pending):
                    config = frontier.next_move(None if search.limited else 2 * self.beam)
                if config is None and (search.limited or not frontier.found):
                    config = next(fresh, None) or frontier.next_move(None)
                if config is None and not search.pending:
                    return
            yield config


class _Frontier:
    """The usable configs, fastest first, each with the neighbours it has left."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._read = 0
        self._ranked: list[tuple[float, int, Config]] = []
        self._moves: dict[Config, list[Config] | None] = {}

    @property
    def found(self) -> bool:
        return bool(self._ranked)

    def next_move(self, beam: int | None) -> Config | None:
        """An untried neighbour of the fastest config that has one, among the `beam` fastest."""
        search = self._search
        for trial in search.history[self._read :]:
            self._read += 1
            if (cost := search.cost(trial)) is not None and trial.config not in self._moves:
                self._moves[trial.config] = None
                bisect.insort(self._ranked, (cost, self._read, trial.config))
        # A config may have been proved wrong since it was ranked. Duplicates ride along without filling the beam.
        room = len(self._ranked) if beam is None else beam
        for _, _, config in self._ranked:
            moves = self._moves[config]
            if moves == [] and beam is None:
                continue
            trial = search.trials[config]
            if search.cost(trial) is None:
                continue
            if moves is None:
                moves = self._moves[config] = [c for c in search.space.neighbours(config) if not search.deferred(c)]
                search.rng.shuffle(moves)
            while moves:
                move = moves.pop()
                if not search.tried(move):
                    return move
            if trial.status == "ok":
                room -= 1
            if room <= 0:
                break
        return None
