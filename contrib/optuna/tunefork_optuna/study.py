"""An Optuna study that is kept in step with a search."""

from __future__ import annotations

import math

import optuna
from optuna.samplers import BaseSampler, GridSampler, PartialFixedSampler

from tunefork import Config, Search, Trial

from .calls import calling_optuna
from .encoding import Encoding
from .nearby import Nearby

_NAME = "tunefork"
# A revision costs a copy of the study, so one within the noise is not passed on.
_NOISE = 0.01


class Study:
    """The Optuna study of one search. It learns of every trial, and turns the sampler's wishes into valid configs."""

    def __init__(self, search: Search, sampler: BaseSampler) -> None:
        self._search, self._sampler = search, sampler
        self.confined = isinstance(sampler, GridSampler | PartialFixedSampler)
        """Whether the user has given the sampler values to keep to. Then only what it asks for is tried."""
        self.exhausted = False
        self._encoding = Encoding(search.space, by_value=self.confined)
        self._nearby = Nearby(search, self._encoding.axes)
        self._numbers: dict[Config, list[int]] = {}
        """Optuna's trials that get each config's cost."""
        self._told: dict[Config, float] = {}
        self._read = 0
        with calling_optuna():
            self._begin()

    def catch_up(self) -> None:
        """Pass on the trials that have come in, also the stored ones and the default."""
        search = self._search
        news = {trial.config: self._value(trial) for trial in search.history[self._read :]}
        self._read = len(search.history)
        revised = False
        with calling_optuna():
            for config, value in news.items():
                if config in self._told:
                    if not self._alike(value, self._told[config]):
                        self._told[config], revised = value, True
                elif config in self._numbers or config in search.space:
                    if config not in self._numbers:
                        self.announce(config)
                    self._told[config] = value
                    for number in self._numbers[config]:
                        self._study.tell(number, value)
            if revised:
                self._rewrite()

    def announce(self, config: Config) -> None:
        """Let the sampler know of a config that it did not choose."""
        with calling_optuna():
            self._study.enqueue_trial(self._encoding.encode(config))
            self._link(config, self._study.ask(self._encoding.distributions).number)

    def ask(self) -> Config | None:
        """An untried config of the space. None if this question was in vain."""
        search = self._search
        with calling_optuna():
            trial = self._study.ask(self._encoding.distributions)
            wanted = self._encoding.decode(trial.params)
            inside = wanted in search.space
            repeated = inside and search.tried(wanted)
            if repeated:
                # It gets its true cost again: a sampler that works in generations would otherwise never move on.
                self._link(wanted, trial.number)
            elif inside and (self.confined or not search.deferred(wanted)):
                self._link(wanted, trial.number)
                return wanted
            stand_in = None if self.confined else self._nearby.untried(wanted)
            if stand_in is None:
                self.exhausted |= not self.confined
                if not repeated:
                    self._study.tell(trial.number, math.inf)
            elif repeated:
                self.announce(stand_in)
            else:
                # With a penalty instead, the sampler would see little but penalties in a sparse space.
                self._link(stand_in, trial.number)
            return stand_in

    def _link(self, config: Config, number: int) -> None:
        self._numbers.setdefault(config, []).append(number)
        if config in self._told:
            self._study.tell(number, self._told[config])

    def _value(self, trial: Trial) -> float:
        # Samplers ignore Optuna's failed trials, and would return to the same place.
        if (cost := self._search.cost(trial)) is None:
            return math.inf
        return math.log(cost) if self._search.objective is None and cost > 0 else cost

    def _alike(self, new: float, old: float) -> bool:
        timed = self._search.objective is None
        return math.isclose(new, old, abs_tol=_NOISE) if timed else math.isclose(new, old, rel_tol=_NOISE)

    def _begin(self) -> None:
        self._storage = optuna.storages.InMemoryStorage()
        self._study = optuna.create_study(storage=self._storage, sampler=self._sampler, study_name=_NAME)
        # A sampler calls this when it has run out. Optuna's own method raises outside `optimize`.
        vars(self._study)["stop"] = lambda: setattr(self, "exhausted", True)

    def _rewrite(self) -> None:
        """A finished trial cannot change, so move to a corrected copy, with all that the sampler has kept there."""
        trials = self._study.get_trials()
        state = self._storage.get_study_system_attrs(self._storage.get_study_id_from_name(_NAME))
        for config, value in self._told.items():
            for number in self._numbers[config]:
                trials[number].value = value
        self._begin()
        self._study.add_trials(trials)
        for key, kept in state.items():
            self._storage.set_study_system_attr(self._storage.get_study_id_from_name(_NAME), key, kept)
