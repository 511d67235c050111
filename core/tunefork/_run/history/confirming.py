"""Checks a config that was chosen at other sizes, or with no check at all, before it is used on this call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import islice

import attrs

from ..._errors import TuneforkError
from ..._model.config import Config
from ..._model.problem import Problem
from ..._model.result import UNSAFE, Result, Trial
from ..._store.sizes import Sizes
from .stored_search import StoredSearch

# With no reference, a winner is compared with so many other configs, which are picked from so many.
_VOTERS, _CONSIDERED = 2, 128
# So many show what accuracy is possible, where a config's error against the reference is in doubt.
_WITNESSES = 7
_MAX_VERDICTS = 100_000


@attrs.frozen
class Verdicts:
    """What one function's checks have shown in this process. Once it is too much, all is forgotten."""

    passed: dict[tuple[Hashable, Config, str], bool] = attrs.Factory(dict)
    """By key, config and a digest of sizes."""
    idle: dict[tuple[Hashable, str], bool] = attrs.Factory(dict)
    """The calls that had no work, by key and exact sizes: True for an empty grid, and False for an empty batch."""
    refuted: dict[Hashable, dict[Config, Trial]] = attrs.Factory(dict)
    """By key, the configs that were wrong on data of the program's on which another was right."""
    let_off: dict[tuple[Hashable, str], Config] = attrs.Factory(dict)
    """By key and exact sizes, a refuted config that runs there all the same, as no other does."""
    read: set[tuple[Hashable, str]] = attrs.Factory(set)
    """By key and method, the records whose refuted configs have been taken in."""

    def add(self, key: Hashable, config: Config, digests: Iterable[str], is_right: bool) -> None:
        if len(self.passed) > _MAX_VERDICTS:
            self.passed.clear()
            self.idle.clear()
        self.passed.update({(key, config, digest): is_right for digest in digests})


@attrs.frozen(kw_only=True)
class Demand:
    """How sure a caller wants to be of a config, and what it knows already."""

    strict: bool = False
    """Whether a config must have passed at these very sizes. If not, sizes that are alike will do."""
    of_all: bool = False
    """Whether every config of a stored search must pass, and not only its winner."""
    may_write: bool = True
    verdicts: Verdicts = attrs.Factory(Verdicts)


class Confirmer:
    """Confirms configs for one call. Its plan makes it, and `check` is that plan's."""

    def __init__(
        self,
        problem: Problem,
        key: Hashable,
        stored_search: StoredSearch | None,
        check: Callable[[Sequence[Config]], Result],
        demand: Demand,
    ) -> None:
        self._problem, self._key, self._stored_search = problem, key, stored_search
        self._check, self._demand = check, demand

    @functools.cached_property
    def _sizes(self) -> Sizes:
        return Sizes.of(self._problem.arguments)

    @property
    def is_idle(self) -> bool:
        """Whether the call is known to have no work: an empty grid, or an empty batch."""
        for_its_grid = self._demand.verdicts.idle.get((self._key, self._sizes.exact))
        # A batch is empty by its sizes, but a grid may follow from more than the arguments.
        return for_its_grid is not None and (not for_its_grid or self._problem.adapter.is_idle(self._problem))

    @property
    def refuted(self) -> dict[Config, Trial]:
        """The key's configs that do not count as right at these sizes, whatever they pass on other data."""
        if not (refuted := self._all_refuted()):
            return {}
        let_off = self._demand.verdicts.let_off.get((self._key, self._sizes.exact))
        return {config: trial for config, trial in refuted.items() if config != let_off}

    def known(self, config: Config) -> bool | None:
        """Whether the config is right for this call, as far as this process and the store know. Nothing runs."""
        if self._problem.as_written and config == self._problem.default:
            return True
        if config in self.refuted:
            return False
        sizes, verdicts = self._sizes, self._demand.verdicts.passed
        if self.is_idle:
            return verdicts.get((self._key, config, f"idle {sizes.exact}"))
        wanted = [sizes.exact] if self._demand.strict else [sizes.exact, sizes.alike]
        for digest in wanted:
            if (self._key, config, digest) in verdicts:
                return verdicts[self._key, config, digest]
        record = self._stored_search.own_record()[1] if self._stored_search else None
        if self._stored_search and record and self._stored_search.codec.decode(record.result.best.config) == config:
            return not set(wanted).isdisjoint(record.confirmed) or None
        return None

    def is_sure(self, config: Config, won: Result | None) -> bool:
        """Whether `holds` is true without a check."""
        is_unchecked = won is None or (won.checked is None and won.stopped != "error") or self._problem.check is False
        return (is_unchecked and not self._demand.strict and config not in self.refuted) or bool(self.known(config))

    def holds(self, config: Config, won: Result | None) -> bool:
        """Whether the config, which `won` a search if that is given, may be used. It is checked if need be."""
        if self.is_sure(config, won):
            return True
        if (verdict := self.known(config)) is not None or (self.is_idle and not self._demand.strict):
            return verdict is not False
        try:
            result = self.check([config, *self._witnesses(config, won)])
        except TuneforkError:
            if self._demand.strict:
                raise
            return not self._problem.as_written  # A search could not check it either.
        # A dispute that the stored search did not have.
        disputed = won is not None and self._problem.reference is None and not {*result.left_out} <= {*won.left_out}
        has_faults = self._demand.of_all and any(trial.status in UNSAFE for trial in result.trials)
        if disputed or has_faults:
            self._remember(config, False)
        elif not result.idle and self.known(config) and self._stored_search is not None and self._demand.may_write:
            self._stored_search.add_confirmation(config, self._sizes, result.checked)
        return config in passed(result) if result.idle else bool(self.known(config))

    def check(self, configs: Sequence[Config]) -> Result:
        """Check these configs now, and remember the verdicts."""
        result = self._run_checks(configs)
        if self._problem.reference is not None and result.ranked and not (result.checked or result.idle):
            others = [each for each in islice(self._problem.space, _CONSIDERED) if each not in configs]
            if len(configs) <= _WITNESSES and others:
                result = self._run_checks([*configs, *_unlike(configs[0], others, _WITNESSES)])
        self.learn(result, configs)
        return result

    def learn(self, result: Result, configs: Iterable[Config]) -> None:
        """Remember what became of some configs in a run on this call."""
        right, verdicts, exact = passed(result), self._demand.verdicts, self._sizes.exact
        if result.idle and right:
            for config in configs:
                verdicts.add(self._key, config, [f"idle {exact}"], config in right)
            verdicts.idle[self._key, exact] = self._problem.adapter.is_idle(self._problem)
        else:
            for config in configs:
                self._remember(config, config in right)

    def doubt(self, configs: Collection[Config]) -> None:
        """Have these configs checked again before they run, at any size of the key."""
        verdicts = self._demand.verdicts
        for at in [at for at in list(verdicts.passed) if at[0] == self._key and at[1] in configs]:
            verdicts.passed.pop(at, None)
        for sizes in [at for at, config in list(verdicts.let_off.items()) if at[0] == self._key and config in configs]:
            verdicts.let_off.pop(sizes, None)
        if configs and self._stored_search is not None and self._demand.may_write:
            self._stored_search.amend(configs, self._all_refuted().values())

    def refute(self, faults: Mapping[Config, Trial]) -> None:
        """Bar these configs at every size of the key, for this process and in the store."""
        self._all_refuted()  # What the store lets off must not come in after this.
        self._demand.verdicts.refuted.setdefault(self._key, {}).update(faults)
        self.doubt(faults)

    def let_off(self, config: Config) -> None:
        """If a config that has won on this call is refuted, let it run at these very sizes."""
        if config in self.refuted:
            self._demand.verdicts.let_off[self._key, self._sizes.exact] = config
            if self._stored_search is not None and self._demand.may_write:
                self._stored_search.add_confirmation(config, self._sizes, None)

    def expect_search(self) -> None:
        """Have the record of the search that may follow list the refuted configs."""
        if self._stored_search is not None:
            self._stored_search.refuted_here = self._all_refuted()

    def _all_refuted(self) -> dict[Config, Trial]:
        verdicts, stored_search = self._demand.verdicts, self._stored_search
        if stored_search is not None and (self._key, stored_search.method) not in verdicts.read:
            refuted, let_off = stored_search.refutations()
            if refuted:
                verdicts.refuted.setdefault(self._key, {}).update(refuted)
                verdicts.let_off.update({(self._key, sizes): config for sizes, config in let_off.items()})
            verdicts.read.add((self._key, stored_search.method))
        return verdicts.refuted.get(self._key, {})

    def _run_checks(self, configs: Sequence[Config]) -> Result:
        default = self._problem.default
        is_truth = self._problem.check == "bits" or self._problem.as_written
        baseline = [default] if is_truth and default is not None else []
        listed = {each: each for each in (self._problem.space if self._problem.space.explicit else ())}
        return self._check([listed.get(config, config) for config in (*baseline, *configs)])

    def _remember(self, config: Config, is_right: bool) -> None:
        self._demand.verdicts.add(self._key, config, [self._sizes.exact, self._sizes.alike], is_right)

    def _witnesses(self, config: Config, won: Result | None) -> list[Config]:
        """The configs to check beside it: for a vote, those least like it, which are least apt to share a fault."""
        space = self._problem.space
        trials = [trial for trial in (won.trials if won else ()) if trial.config in space and trial.config != config]
        others = [trial.config for trial in trials if trial.status == "ok"]
        if self._demand.of_all:
            return others
        if self._problem.check == "bits":
            # If the default does not work, the first that does sets the bits.
            return [won.baseline.config] if won and won.baseline.config in space else []
        if self._problem.reference is not None or self._problem.as_written:
            return []
        others = others[:_CONSIDERED] or [each for each in islice(space, _CONSIDERED) if each != config]
        # One that was outvoted may have been the right one, which a split vote can now show.
        return [*_unlike(config, others, _VOTERS), *[trial.config for trial in trials if trial.status == "wrong"][:1]]


def passed(result: Result) -> set[Config]:
    return {trial.config for trial in result.trials if trial.time_us is not None}


def _unlike(config: Config, others: Sequence[Config], count: int) -> list[Config]:
    """So many of the others, as far from the config and from each other as they can be."""
    chosen, left = [config], list(others)
    while left and len(chosen) <= count:
        chosen.append(max(left, key=lambda other: min(_distance(other, each) for each in chosen)))
        left.remove(chosen[-1])
    return chosen[1:]


def _distance(first: Config, second: Config) -> float:
    """In how many tunables two configs differ. Launch options, which seldom change an answer, count for little."""
    differing = [name for name in {*first, *second} if first.get(name) != second.get(name)]
    return sum(0.1 if name.startswith("num_") else 1.0 for name in differing)
