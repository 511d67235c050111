"""Follows the dispatch rule of a sweep, for a call that has no winner and must not be timed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import attrs

from ..._model.config import Config
from ..._model.result import FAULTY
from ..._run.history.stored_search import StoredSearch
from ..._run.plan import Plan
from ..._store.digest import Digests, Unidentifiable
from ..._store.folders import BundledKeyFolder, KeyFolder, key_folder_at, rules_in
from ..._store.pins import bundled_pins
from ..._store.rules.rule import Rule, newest_of_each
from ..._store.rules.traits import function_source, size_in, traits_of
from ..buckets import Buckets, argument_of
from ..guesses import Guess, guesses
from ..policy import Policy

# What failed a check at so many of the nearest tuned keys is not used.
_NEIGHBOURS = 8


@attrs.frozen(kw_only=True)
class Ruling:
    """What a rule says of one call. The configs are the call's own."""

    configs: tuple[Config, ...] = ()
    """Those to run, best first."""
    wrong: frozenset[Config | None] = frozenset()
    """Those that the sweep found wrong nearby."""
    is_in_range: bool = False
    """Whether the sweep went as far as the call's sizes."""


def guesses_with_rule(plan: Plan, policy: Policy, digests: Digests) -> Iterator[Guess]:
    """`guesses`, with a rule's configs behind the key's own. Past its range, they are behind the nearest shapes'."""
    ruling, ruled = None, list[Guess]()
    for guess in guesses(plan):
        config, origin, _ = guess
        if origin != "stored":
            if ruling is None:
                ruling = ruling_for(plan, policy, digests)
                ruled = [(each, "nearest", None) for each in ruling.configs]
            if ruling.is_in_range or origin == "heuristic":
                yield from ruled
                ruled = []
            if config in ruling.wrong:
                continue
        yield guess
    yield from ruled


def ruling_for(plan: Plan, policy: Policy, digests: Digests) -> Ruling:
    """The answer of the first rule that reaches the call's sizes, or else of the first that is for such calls."""
    if plan.stored_search is None or not (rules := _rules_for(plan, policy, digests)):
        return Ruling()
    call = _KeyedCall.of(plan, policy.buckets)
    fitting = [(rule, sizes) for rule in rules if call.is_like(rule) and (sizes := call.sizes(rule)) is not None]
    if not fitting:
        return Ruling()
    rule, sizes = max(fitting, key=lambda pair: pair[0].reaches(pair[1]))
    step, decode = rule.step_for(sizes), plan.stored_search.codec.decode
    unfit = _failed_in_store(plan.stored_search, policy)
    if not call.has_own_key(rule):  # The config will also run at sizes that nobody asks the rule about.
        unfit.update(config for config in step.configs if any(config not in each.configs for each in rule.steps))
    allowed = (decode(config) for config in step.configs if config not in unfit)
    return Ruling(
        configs=tuple(config for config in allowed if config is not None and not plan.advice.reject(config)),
        wrong=frozenset(map(decode, step.wrong)),
        is_in_range=rule.reaches(sizes),
    )


def configs_to_ship(plan: Plan, policy: Policy, digests: Digests) -> list[Config]:
    """All that rules could pick for calls like this one at any size, so that a bundle can hold their binaries."""
    if plan.stored_search is None or not (rules := _rules_for(plan, policy, digests)):
        return []
    call = _KeyedCall.of(plan, policy.buckets)
    stored = dict.fromkeys(config for rule in rules if call.is_like(rule) for config in rule.configs)
    return [config for config in map(plan.stored_search.codec.decode, stored) if config is not None]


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

    def _counts(self, trait: str) -> bool:
        return self.keyed is None or trait.endswith(".dtype") or argument_of(trait) in self.keyed


def _rules_for(plan: Plan, policy: Policy, digests: Digests) -> list[Rule]:
    """The rules for this very function: the bundle's and then the store's, each newest first."""
    # A launch as written gives way only to a config that has beaten it, and a cover goes by time.
    if plan.stored_search is None or plan.problem.as_written or plan.problem.objective:
        return []
    key, store = plan.stored_search.key_folder.key, plan.settings.store
    found = rules_in(store, key.kernel) if store else []
    if policy.bundle:
        found += newest_of_each(bundled_pins(policy.bundle).rules)
    if not (named := [rule for rule in reversed(found) if rule.is_for(key)]):
        return []
    try:
        source = function_source(plan.problem, digests)
    except Unidentifiable:
        return []
    return [rule for rule in named if rule.source == source]


def _failed_in_store(stored_search: StoredSearch, policy: Policy) -> set[Config]:
    """What the function's own searches hold against configs: any failure at this key, and a failed check nearby."""
    key = stored_search.key_folder.key
    places: list[KeyFolder] = [key_folder_at(policy.settings.store, key)] if policy.settings.store else []
    if policy.bundle:
        places.append(BundledKeyFolder(policy.bundle, key))
    failed = set()
    for place in places:
        here = (trial for record in place.records().values() for trial in record.result.trials)
        failed.update(trial.config for trial in here if trial.time_us is None)
        tuned = islice(filter(None, (each.records() for each in place.neighbours())), _NEIGHBOURS)
        nearby = (trial for records in tuned for record in records.values() for trial in record.result.trials)
        failed.update(trial.config for trial in nearby if trial.status in FAULTY)
    return failed
