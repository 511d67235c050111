"""The strategy for Helion's spaces, which have dozens of tunables of which few matter."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import attrs

from tunefork import Config, Search, Strategy, Trial, lookup

from ..configs import field_of
from ..space import HelionSpace
from .openings import first_moves, usual_tiles
from .pace import Pace
from .views import CoarseView, View

# A smaller gain than this is within the noise.
_PROGRESS = 0.01
_RELATED = 3
# A stage has run dry once so many proposals in a row mean configs that were tried, or none.
_MAX_USELESS = 200


@attrs.frozen
class CoarseToFine(Strategy):
    """For Helion kernels: the seeds, and then a model of the tiles in turns with one of all tunables.

    Of the configs that Helion would repair to the same one, it tries only that one. On any other space it is `auto`.
    """

    patience: int = attrs.field(
        default=40,
        validator=attrs.validators.ge(1),
        metadata={"help": "the trials without a gain of 1% after which a stage ends"},
    )

    def propose(self, search: Search) -> Iterator[Config | None]:
        space = search.space
        if not isinstance(space, HelionSpace):
            yield from lookup(Strategy, "auto").propose(search)  # type: ignore[misc]
            return
        winners = [min(each.costs, key=each.costs.__getitem__) for each in search.related()[:_RELATED]]
        starts = [each for each in (*winners, *space.starts) if each in space]
        pace = Pace(search)
        yield from starts
        yield from _untried(search, space, usual_tiles(space))
        yield from _untried(search, space, first_moves(space, starts, _likeliest(search, space, starts)))
        for turn in itertools.count():
            tried = len(search.trials) + len(search.pending)
            base = _leader(search) if turn else _likeliest(search, space, starts)
            # At first, the model looks all over the space: to go round a seed step by step takes too many trials.
            yield from self._stage(search, pace, CoarseView(space, base or space.plain), base if turn else None)
            before = _lowest_cost(search)
            yield from self._stage(search, pace, View(space), _leader(search))
            while search.pending and not (search.limited or _gains(_lowest_cost(search), before)):
                yield None
            is_dry = tried == len(search.trials) + len(search.pending)
            if is_dry or not (search.limited or _gains(_lowest_cost(search), before)):
                return

    def _stage(self, search: Search, pace: Pace, view: View, centre: Config | None) -> Iterator[Config | None]:
        mirror = _Mirror(search, view, centre)
        proposals = lookup(Strategy, "model").propose(mirror.search)
        best, fruitless, useless = _lowest_cost(search), 0, 0
        while useless < _MAX_USELESS:
            if _gains(lowest := _lowest_cost(search), best):
                best, fruitless = lowest, 0
            # Those that are under way have not failed to gain yet.
            if fruitless - len(search.pending) // 2 >= self.patience:
                return
            if pace.is_ahead():
                yield None
                continue
            mirror.catch_up()
            if (point := next(proposals, None)) is None:
                if not search.pending:
                    return
                yield None
                continue
            config = _repaired(view.whole, view.widen(point))
            if config is not None and not search.tried(config):
                config = _likely_twin(search, config) or config
            mirror.note(Config(point), config)
            if config is None or search.tried(config):
                useless += 1
            else:
                fruitless, useless = fruitless + 1, 0
                yield config


class _Mirror:
    """A search in a view, whose trials are those of the real search. It lasts for one stage."""

    def __init__(self, real: Search, view: View, centre: Config | None) -> None:
        self._real, self._read = real, len(real.history)
        self.search = Search(
            space=view.space,
            default=None if centre is None else view.narrow(centre),
            rng=real.rng,
            deferred=lambda point: real.deferred(view.widen(point)),
            objective=real.objective,
            max_trials=real.max_trials,
            limited=True,
        )
        self._points: dict[Config, list[Config]] = {}
        """For each config, the points that stand for it."""
        fastest_first = sorted(real.trials, key=lambda config: _cost(real, real.trials[config]))
        for config in (*fastest_first, *sorted(real.pending, key=str)):
            if config in real.space and (point := view.narrow(config)) in view.space and not self.search.tried(point):
                self.note(point, config)

    def note(self, point: Config, config: Config | None) -> None:
        """A point stands for this config, or for none that is valid."""
        if config is None:
            self._finish(Trial(point, "rejected"))
            return
        self._points.setdefault(config, []).append(point)
        if (trial := self._real.trials.get(config)) is None:
            self.search.pending.add(point)
        else:
            self._finish(attrs.evolve(trial, config=point))

    def catch_up(self) -> None:
        real = self._real
        for trial in real.history[self._read :]:
            for point in self._points.get(trial.config, ()):
                self._finish(attrs.evolve(trial, config=point))
        self._read = len(real.history)
        # Several points may wait for one config, so only the real search can say whether there is room.
        self.search.width = len(self.search.pending) + real.width

    def _finish(self, trial: Trial) -> None:
        self.search.pending.discard(trial.config)
        self.search.trials[trial.config] = trial
        self.search.history.append(trial)


def _untried(search: Search, space: HelionSpace, configs: Iterable[Config]) -> Iterator[Config]:
    repaired = (_repaired(space, config) for config in configs)
    return (config for config in repaired if config is not None and not search.tried(config))


def _likeliest(search: Search, space: HelionSpace, starts: Sequence[Config]) -> Config | None:
    """The leader, or before there is one the first start. The plain config does not count, as it is only safe."""
    return _leader(search, but=space.plain) or next((each for each in starts if each != space.plain), None)


def _repaired(space: HelionSpace, config: Config) -> Config | None:
    repaired = space.binding.canonical(config)
    return repaired if repaired in space else None


def _likely_twin(search: Search, config: Config) -> Config | None:
    """The leader, if the config differs from it only in ways that have left the leader's binary as it was.

    If two counts of stages give one binary, no loop is pipelined, and so all counts do.
    """
    if (leader := _leader(search)) is None:
        return None
    best = search.trials[leader]
    measured_as_one = [each for each in search.trials.values() if each.time_us == best.time_us]
    twins = [leader, *(each.config for each in measured_as_one if each.status == "duplicate")]
    for name, value in config.items():
        seen = {twin.get(name) for twin in twins}
        if value not in seen and not (len(seen) > 1 and field_of(name) in ("num_stages", "range_num_stages")):
            return None
    return leader


def _cost(search: Search, trial: Trial) -> float:
    return math.inf if (cost := search.cost(trial)) is None else cost


def _lowest_cost(search: Search) -> float:
    return min((_cost(search, trial) for trial in search.trials.values()), default=math.inf)


def _leader(search: Search, but: Config | None = None) -> Config | None:
    """The best config so far that is in the space."""
    usable = (trial for trial in search.trials.values() if trial.config != but and search.cost(trial) is not None)
    ranked = sorted(usable, key=lambda trial: (_cost(search, trial), trial.status == "duplicate"))
    return next((trial.config for trial in ranked if trial.config in search.space), None)


def _gains(new: float, old: float) -> bool:
    return new < old if math.isinf(old) else new < old - _PROGRESS * abs(old)
