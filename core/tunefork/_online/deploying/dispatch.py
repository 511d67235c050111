"""Follows the dispatch rule of a sweep, for a call that has no winner and must not be timed."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import attrs

from ..._errors import warn_once
from ..._model.config import Config
from ..._model.result import UNSAFE
from ..._run.plan import Plan
from ..._store.digest import Digests, Unidentifiable
from ..._store.folders import BundledKeyFolder, KeyFolder, key_folder_at, rules_in
from ..._store.pins import bundled_pins
from ..._store.rules.rule import Rule, newest_of_each
from ..._store.rules.traits import function_source, size_in, traits_of
from ..buckets import Buckets, argument_of
from ..guesses import Guess, guesses

# What failed a check at so many of the nearest tuned keys is not used.
_NEIGHBOURS = 8


@attrs.frozen(kw_only=True)
class Ruling:
    """What a rule says of one call. The configs are the call's own."""

    configs: tuple[Config, ...] = ()
    """Those to run, best first."""
    wrong: frozenset[Config] = frozenset()
    """Those that the sweep found wrong nearby."""
    is_in_range: bool = False
    """Whether the sweep went as far as the call's sizes."""

    def settles(self, config: Config) -> bool:
        """Whether the config is the rule's own answer, and so is no guess."""
        return self.is_in_range and config in self.configs


@attrs.frozen(slots=False)
class Dispatch:
    """The rules in the store and the bundle, as they bear on one call. A tuner makes one whenever it asks them."""

    plan: Plan
    buckets: Buckets
    bundle: Path | None
    digests: Digests

    def guesses(self) -> Iterator[Guess]:
        """All guesses, with a rule's behind the key's own. Past its range, they are behind the nearest shapes' too."""
        is_pending = True
        for guess in guesses(self.plan):
            config, origin, _ = guess
            if origin != "stored":
                if is_pending and (self.ruling.is_in_range or origin == "heuristic"):
                    is_pending = False
                    yield from self._ruled()
                if config in self.ruling.wrong:
                    continue
            yield guess
        if is_pending:
            yield from self._ruled()

    @functools.cached_property
    def ruling(self) -> Ruling:
        """The answer of the first rule that reaches the call's sizes, or else of the first that can read them."""
        readable = [(rule, sizes) for rule in self._rules if (sizes := self._call.sizes(rule)) is not None]
        if not readable:
            return Ruling()
        rule, sizes = max(readable, key=lambda pair: pair[0].reaches(pair[1]))
        step, unfit = rule.step_for(sizes), self._failed_in_store()
        if not self._call.has_own_key(rule):  # The config will also run at sizes that nobody asks the rule about.
            unfit.update(config for config in step.configs if any(config not in each.configs for each in rule.steps))
        if not (rule.open_ended or self._call.bounds_sizes(rule)):  # It will run past the rule's range too.
            unfit.update(step.configs)
        allowed = self._decoded(config for config in step.configs if config not in unfit)
        if step.configs and not allowed and not self._decoded(step.configs):
            warn_once(
                f"the dispatch rule of {rule.kernel} is passed over: it picks {step.configs[0]}, which the call's "
                "space or pruner does not allow. Sweep with the configs that you deploy"
            )
        return Ruling(
            configs=tuple(config for config in allowed if not self.plan.advice.reject(config)),
            wrong=frozenset(self._decoded(step.wrong)),
            is_in_range=rule.reaches(sizes),
        )

    def all_configs(self) -> list[Config]:
        """All that rules could pick for calls like this one, at any size."""
        return self._decoded(dict.fromkeys(config for rule in self._rules for config in rule.configs))

    def _ruled(self) -> Iterator[Guess]:
        return ((config, "nearest", None) for config in self.ruling.configs)

    def _decoded(self, configs: Iterable[Config]) -> list[Config]:
        """Those of some stored configs that the call's space has."""
        search = self.plan.stored_search
        return [config for config in map(search.codec.decode, configs) if config is not None] if search else []

    @functools.cached_property
    def _call(self) -> _KeyedCall:
        return _KeyedCall.of(self.plan, self.buckets)

    @functools.cached_property
    def _rules(self) -> list[Rule]:
        """Those for this very function and for calls like this: the bundle's and then the store's, newest first."""
        plan = self.plan
        # A launch as written gives way only to a config that has beaten it, and a cover goes by time.
        if plan.stored_search is None or plan.problem.as_written or plan.problem.objective:
            return []
        key, store = plan.stored_search.key_folder.key, plan.settings.store
        found = rules_in(store, key.kernel) if store else []
        if self.bundle:
            found += newest_of_each(bundled_pins(self.bundle).rules)
        if not (named := [rule for rule in reversed(found) if rule.is_for(key)]):
            return []
        try:
            source = function_source(plan.problem, plan.kernel.depends, self.digests)
        except Unidentifiable:
            return []
        return [rule for rule in named if rule.source == source and self._call.is_like(rule)]

    def _failed_in_store(self) -> set[Config]:
        """What the function's own searches hold against configs: any failure at this key, and faults nearby."""
        assert self.plan.stored_search is not None
        key, store = self.plan.stored_search.key_folder.key, self.plan.settings.store
        places: list[KeyFolder] = [key_folder_at(store, key)] if store else []
        if self.bundle:
            places.append(BundledKeyFolder(self.bundle, key))
        failed: set[Config] = set()
        for place in places:
            here = (trial for record in place.records().values() for trial in record.result.trials)
            failed.update(trial.config for trial in here if trial.time_us is None)
            tuned = islice(filter(None, (each.records() for each in place.neighbours())), _NEIGHBOURS)
            nearby = (trial for records in tuned for record in records.values() for trial in record.result.trials)
            failed.update(trial.config for trial in nearby if trial.status in UNSAFE)
        return failed


@attrs.frozen
class _KeyedCall:
    """A call's traits, and which of them its key depends on. Only those tell one call from another."""

    traits: Mapping[str, Any]
    keyed: frozenset[str] | None
    """The arguments whose values or shapes are in the key. None if a function makes the key, from who knows which."""
    buckets: Buckets

    @classmethod
    def of(cls, plan: Plan, buckets: Buckets) -> _KeyedCall:
        arguments = plan.problem.arguments
        keyed = frozenset(argument_of(part) for part in plan.key or () if not part.endswith(".dtype"))
        is_made = "key" in keyed and "key" not in arguments
        return cls(traits_of(arguments), None if is_made else keyed, buckets)

    def is_like(self, rule: Rule) -> bool:
        """Whether it differs from the sweep's calls only in what the sweep varied."""
        names = filter(self._counts, {*self.traits, *rule.fixed, *rule.varying})
        return all(
            name in self.traits and (name in rule.varying or self.traits[name] == rule.fixed.get(name, ...))
            for name in names
        )

    def sizes(self, rule: Rule) -> dict[str, int] | None:
        """Its sizes by the sweep's names, or None if they cannot be read. All calls in a bucket have the same."""
        rounded = self.buckets.apply({name: value for name, value in self.traits.items() if self._counts(name)})
        traits = {
            name: max(value, rounded[name]) if type(rounded.get(name)) is type(value) is int else value
            for name, value in self.traits.items()
        }
        sizes = {}
        for name, factors in rule.sizes.items():
            keyed = {trait: factor for trait, factor in factors.items() if self._counts(trait)}
            if (size := size_in(traits, keyed or factors)) is None:
                return None
            sizes[name] = size
        return sizes

    def has_own_key(self, rule: Rule) -> bool:
        """Whether a call that differs in any of the rule's sizes has another key."""
        return self.keyed is not None and all(
            any(self._counts(trait) and not self.buckets.rounds(trait) for trait in factors)
            for factors in rule.sizes.values()
        )

    def bounds_sizes(self, rule: Rule) -> bool:
        """Whether each of the rule's sizes is in its key, exactly or by a bucket."""
        return self.keyed is not None and all(any(map(self._counts, factors)) for factors in rule.sizes.values())

    def _counts(self, trait: str) -> bool:
        return self.keyed is None or trait.endswith(".dtype") or argument_of(trait) in self.keyed
