"""A plan: one problem, with the plugins that will tune it and its place in the store."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from itertools import chain, islice
from pathlib import Path
from typing import Any

import attrs

from .._errors import UsageError, log, warn_once
from .._model.config import Config
from .._model.contracts import Handler, Provider, Strategy
from .._model.kernel import Kernel
from .._model.problem import Problem
from .._model.result import Result
from .._model.search import Related, Search
from .._plugins.registry import label, lookup
from .._plugins.selection import pick_provider
from .._store.digest import Digests, Unidentifiable, digest
from .._store.folders import RECORD, BundledKeyFolder, KeyFolder, key_folder_at
from .._store.keys import Key, call_key, spell
from .._system.boundary import boundary
from .._system.files import refuse_overwriting
from .._system.workers import in_worker
from .checking import run_checks
from .environment import session
from .feed import RunFeed
from .heuristics import Advice, named_heuristics
from .history.confirming import Confirmer, Demand
from .history.misses import explain_miss
from .history.related import find_related
from .history.seeds import find_seeds
from .history.stored_search import StoredSearch
from .inputs import inputs_of, outputs_of
from .loop import NamedHandlers, replay_result, run_loop
from .settings import Settings

# Of a strategy that waits for trials, so many first configs are compiled ahead.
_FIRST_WAVE = 16
# Of any other strategy, at most so many are.
_MAX_AHEAD = 256


class Plan:
    """A search that is ready to start. `tune` makes one for its call, and a `Tuner` one for each new key.

    Making one asks the heuristics whether they apply, and touches neither the device nor the store. It holds the call's
    tensors, so it is dropped once the config is chosen.

    Args:
        key: The named values under which the store keeps the result. By default, all the arguments.
        code: What the store takes for the kernel's source. By default, the function.
        tune_on: What gives the data to tune on. It counts as part of the source.
        named: The arguments that the user named in `key=`.
        adjustable: Whether heuristics may change the arguments.
        digests: For a caller that remembers those of its code and its space.
        demand: When a stored winner must be checked again.
        bundle: A bundle whose winners come before the store's.
    """

    def __init__(
        self,
        kernel: Kernel,
        problem: Problem,
        settings: Settings,
        *,
        key: Mapping[str, Any] | None = None,
        code: object = None,
        tune_on: object = None,
        named: Sequence[str] = (),
        adjustable: bool = True,
        digests: Digests | None = None,
        demand: Demand | None = None,
        bundle: Path | None = None,
    ) -> None:
        self.kernel, self.settings, self._bundle = kernel, settings, bundle
        self.advice = Advice(problem, named_heuristics(settings.heuristics), adjustable)
        self.problem = self.advice.problem
        """The problem, with any change that a heuristic has made to its arguments."""
        self.legible = {*named, *problem.adapter.constants(problem.fn)}
        """The arguments whose text the store may keep."""
        self.key = key
        self.as_given = problem
        """The problem before any such change. The store's key is made from this one."""
        self._digests, self._demand = digests or Digests(), demand or Demand()
        self._afresh = settings.retune
        self._code, self._tune_on = problem.fn if code is None else code, tune_on
        self._run = _empty_result(kernel, problem, settings, self.advice.names)
        self._since = _retuned_since() if settings.retune else 0.0

    def carry_out(self, *, nested: bool = False) -> Result:
        """The stored result, or else that of a search. Either way, the handlers get it.

        `nested` says that another search waits for this one. The holder of this key's lock may be waiting for that.
        """
        handlers = [(label(choice), lookup(Handler, choice)) for choice in self.settings.handlers]
        inputs = chain(self.kernel.files, map(Path, self.kernel.depends), inputs_of(self.problem, self.settings))
        refuse_overwriting(outputs_of(handler for _, handler in handlers), inputs)
        if (result := self._confirmed()) is not None:
            return replay_result(result, handlers)
        if self.capturing:
            raise UsageError(f"{self._run.name} cannot be tuned during graph capture: tune it before")
        with boundary():
            return self._search(handlers, nested)

    def check(self, configs: Sequence[Config], *, thorough: bool = False) -> Result:
        """Judge these configs on this call, and time none. `thorough` tries other data too, as `verify` does."""
        name, provider = self._provider
        with boundary():
            run = attrs.evolve(self._run, provider=name)
            return run_checks(run, self.advice, provider, configs, "verify" if thorough else "check")

    def stored(self) -> Result | None:
        """The result, if the store has all that is asked for. Nothing runs, and no handler hears of it."""
        return self.stored_search.settled(self._since) if self.stored_search else None

    @property
    def capturing(self) -> bool:
        """Whether this thread is recording a graph on the problem's device."""
        try:
            return self.provider.capturing(self._run.device)
        except UsageError:  # No provider knows the device.
            return False

    def first_configs(self) -> list[Config]:
        """The configs that a search would try before it has seen any trial."""
        strategy = lookup(Strategy, self.settings.strategy)
        feed = RunFeed(self._run, self.advice, strategy, lambda trial: None, related=self._related)
        feed.set_width(_FIRST_WAVE)
        return list(islice(feed, _MAX_AHEAD))

    @property
    def provider(self) -> Provider:
        return self._provider[1]

    def compile_ahead(self, configs: Sequence[Config]) -> Future[Any] | None:
        return self.provider.compile_ahead(self.problem, {config: self.advice.derive(config) for config in configs})

    def explain(self) -> None:
        """Log why the store has no answer, if the user has asked for that."""
        if self.settings.explain and self.stored_search is not None:
            why = "its winner fails the check at these sizes" if self._afresh else explain_miss(self.stored_search)
            why = "retune was asked for" if self.settings.retune else why
            call = spell(self.stored_search.key_folder.key.call)
            log.warning("no stored winner for %s (%s): %s", self._run.name, call, why)

    @functools.cached_property
    def stored_search(self) -> StoredSearch | None:
        """This search's place in the store. None if the store is off, or cannot tell this problem from another."""
        if self.settings.store is None and self._bundle is None:
            return None
        try:
            key, space = self._store_key(), self._digests.of(self.problem.space)
            method, depends = self._method(), self._depends()

            def search_in(key_folder: KeyFolder) -> StoredSearch:
                return StoredSearch(key_folder, self.advice, self._run, method, space, depends, self._since)

            own = None if self.settings.store is None else search_in(key_folder_at(self.settings.store, key))
            return own if self._bundle is None else self._either(search_in(BundledKeyFolder(self._bundle, key)), own)
        except Unidentifiable as error:
            self._run = _with_note(self._run, f"the result is not stored: {error}")
            return None

    @property
    def confirmer(self) -> Confirmer:
        """It is not kept, as a cycle would keep the call's tensors alive."""
        key = (self.problem.device.name, repr(self.key))
        return Confirmer(self.problem, key, self.stored_search, self.check, self._demand)

    def _either(self, bundled: StoredSearch, own: StoredSearch | None) -> StoredSearch:
        """The search in the bundle if that has its winner, or if the store is not needed and knows no more."""
        key_folder = bundled.key_folder
        assert isinstance(key_folder, BundledKeyFolder)
        _warn_if_foreign(key_folder)
        if own is None or (bundled.own_record()[1] is not None and not self.settings.retune):
            return bundled
        if self._demand.may_write or own.own_record()[1] is not None:
            return own
        if not key_folder.names(RECORD) and own.key_folder.names(RECORD):
            return own
        return bundled if key_folder.key.edition in key_folder.pins or not own.key_folder.path.parent.exists() else own

    def _confirmed(self) -> Result | None:
        """The stored result, unless its winner turns out to be wrong for this call."""
        if (result := self.stored()) is None or self.capturing:
            return result
        if self.confirmer.holds(result.best.config, result):
            return attrs.evolve(result, idle=self.confirmer.is_idle)
        self._afresh = True
        return None

    def _search(self, handlers: NamedHandlers, nested: bool) -> Result:
        name, provider = self._provider
        stored_search, strategy = self.stored_search, lookup(Strategy, self.settings.strategy)
        run = attrs.evolve(self._run, provider=name)
        if stored_search is None or ((nested or in_worker()) and stored_search.key_folder.is_locked()):
            return run_loop(run, self.advice, strategy, provider, handlers)
        provider.synchronize(run.device)
        with stored_search.key_folder.lock():
            result = self._confirmed()  # Another process may have finished while this one waited.
            if result is None:
                self.explain()
                earlier = stored_search.resume(afresh=self._afresh)
                if seeds := find_seeds(stored_search.key_folder, self.advice):
                    configs = "config" if len(seeds) == 1 else "configs"
                    run = _with_note(run, f"the search starts from {len(seeds)} imported {configs}")
                    strategy = _Seeded(seeds, strategy)
                return run_loop(run, self.advice, strategy, provider, handlers, stored_search, earlier, self._related)
        return replay_result(result, handlers)

    @functools.cached_property
    def _provider(self) -> tuple[str, Provider]:
        """The provider that the user named, or else the best for the device, with its name."""
        named = self.settings.named_provider()
        return pick_provider(self._run.device) if named is None else (label(self.settings.provider), named)

    def _related(self) -> Sequence[Related]:
        return find_related(self.stored_search, self.advice, self._run.objective) if self.stored_search else ()

    def _store_key(self) -> Key:
        problem = self.as_given
        device = problem.device.name or problem.device.kind
        key = Key(
            kernel=problem.name,
            source=self._digests.of_source(self._code, self._tune_on, self.kernel.depends),
            device=f"{device} ({problem.device.arch})" if problem.device.arch else device,
            toolchain=problem.adapter.toolchain(problem.fn),
            call=call_key(problem.arguments if self.key is None else self.key),
        )
        return key.concealing(problem.arguments, self.legible, problem.dtype)

    def _method(self) -> str:
        """A digest of how trials are chosen, checked and timed. Its parts and their order are in the store's format."""
        problem, settings = self.as_given, self.settings
        provider = settings.named_provider()
        judging = [problem.reference, problem.check, problem.outputs, problem.timer, problem.objective, provider]
        searching = [problem.default, settings.strategy, settings.heuristics, settings.seed]
        # With a key of the caller's, the grid may close over sizes that are meant not to count.
        return digest([judging, searching, problem.grid if self.key is None else None])

    def _depends(self) -> str:
        """A digest of what decides a result, but is in neither the key nor the method. It is empty for nothing."""
        problem, digests = self.as_given, self._digests
        others = problem.adapter.dependencies(problem)
        # A reference that is only another config is made anew for each key.
        reference = problem.reference if problem.reference_checked == "reference" else None
        imports = map(digests.of_imports, [self._code, *filter(callable, [reference, problem.check]), *others])
        parts = [*map(digests.of, others), *filter(None, imports)]
        return digest(parts) if parts else ""


@attrs.frozen
class _Seeded(Strategy):
    """A strategy that tries imported configs ahead of another's, which may pass over mere suggestions."""

    seeds: Sequence[Config]
    inner: Strategy

    def propose(self, search: Search) -> Iterator[Mapping[str, Any] | None]:
        yield from self.seeds
        yield from self.inner.propose(search)


def _empty_result(kernel: Kernel, problem: Problem, settings: Settings, heuristics: tuple[str, ...]) -> Result:
    """The result before any trial, which says how the run is set up."""
    moved = kernel.elements_moved
    return Result(
        name=problem.name,
        device=problem.device,
        shape=problem.shape,
        dtype=problem.dtype,
        target=kernel.target,
        strategy=label(settings.strategy),
        heuristics=heuristics,
        space_size=problem.space.size,
        default=problem.default,
        budget_s=settings.budget,
        max_trials=settings.max_trials,
        seed=settings.seed,
        objective=settings.objective,
        flops=problem.flops,
        bytes_moved=moved(problem.shape) * problem.itemsize if moved and problem.itemsize else None,
        notes=(kernel.note,) if kernel.note else (),
    )


def _warn_if_foreign(bundled: BundledKeyFolder) -> None:
    """Say so if a bundle has winners for this kernel, but only from other devices or toolchains."""
    key = bundled.key
    if key.edition not in bundled.pins:
        others = (next(iter(next(iter(keys.values())).values())).key for keys in bundled.pins.values())
        made_for = {f"{other.device}, {other.toolchain}" for other in others if other.kernel == key.kernel}
        if made_for and (here := f"{key.device}, {key.toolchain}") not in made_for:
            there = " and ".join(each.rstrip(", ") for each in sorted(made_for))
            warn_once(f"the bundle {bundled.root} has winners for {there}, and none for {here.rstrip(', ')}")


def _with_note(run: Result, note: str) -> Result:
    return attrs.evolve(run, notes=(*run.notes, note))


def _retuned_since() -> float:
    """The time from which stored results count. Under `tunefork run --retune`, one process tunes for the others."""
    shared = session()
    return float(shared["started"]) if shared.get("settings", {}).get("retune") else time.time()
