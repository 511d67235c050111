"""A run that is ready to start: its problem, its plugins, and its place in the store."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import attrs

from .._errors import UsageError, log
from .._model.arrays import dtype_name, find_arrays, place_of
from .._model.config import Config, as_config
from .._model.contracts import Handler, Provider, Strategy
from .._model.device import Device
from .._model.kernel import Kernel
from .._model.problem import Problem, integers, parameter_names
from .._model.result import Result
from .._model.search import Search
from .._model.space import Space, space_at
from .._plugins.registry import label, lookup
from .._plugins.selection import pick_adapter, pick_device, pick_provider
from .._store.digest import Unidentifiable, digest
from .._store.folders import key_folder_at
from .._store.keys import Key, call_key, spell
from .._system.boundary import boundary
from .dry_pass import in_dry_pass
from .environment import session
from .feed import Proposals
from .heuristics import Advice, named_heuristics
from .history.misses import explain_miss
from .history.related import find_related
from .history.seeds import find_seeds
from .history.stored_search import StoredSearch
from .inputs import inputs_of, outputs_of, refuse_overwriting
from .loop import replay_result, run_loop
from .settings import Settings, as_list, read_check

# Of a strategy that waits for trials, so many first configs are compiled ahead. Of any other, at most the second.
_FIRST_WAVE, _MAX_AHEAD = 16, 256


@attrs.frozen(kw_only=True, eq=False)
class Request:
    """A call to tune. What is None is worked out from the arguments."""

    kernel: Kernel
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    shape: Mapping[str, int] | None = None
    dtype: object = None
    device: Device | None = None
    key: Mapping[str, Any] | None = None
    named: Sequence[str] = ()
    """The arguments that the user named in `key=`."""
    source: str | None = None
    """A digest of the function."""
    space_digest: Callable[[Space], str] = digest
    adjustable: bool = True
    """Whether heuristics may change the arguments."""
    whole_storages: bool = False
    nested: bool = False
    """Whether another search is waiting for this one. The holder of this key's lock may be waiting for that."""


@attrs.frozen
class _Seeded(Strategy):
    """A strategy may pass over suggestions, so imported configs go ahead of it."""

    seeds: Sequence[Config]
    inner: Strategy

    def propose(self, search: Search) -> Iterator[Mapping[str, Any] | None]:
        yield from self.seeds
        yield from self.inner.propose(search)


class Plan:
    def __init__(self, request: Request, settings: Settings) -> None:
        self._request, self._settings = request, settings
        # Under `tunefork run --retune`, what one process has just tuned holds for the others.
        shared = session().get("settings", {}).get("retune")
        self._since = 0.0 if not settings.retune else session()["started"] if shared else time.time()
        self._named = None if settings.provider is None else lookup(Provider, settings.provider)
        problem = _describe(request, self._named)
        problem = attrs.evolve(
            problem, timer=settings.timer, timeout_s=settings.timeout, seed=settings.seed, objective=settings.objective
        )
        self.advice = Advice(problem, named_heuristics(settings.heuristics), request.adjustable)
        kernel, moved = request.kernel, request.kernel.elements_moved
        self._run = Result(
            name=problem.name,
            device=problem.device,
            shape=problem.shape,
            dtype=problem.dtype,
            target=kernel.target,
            strategy=label(settings.strategy),
            heuristics=self.advice.names,
            space_size=problem.space.size,
            default=problem.default,
            budget_s=settings.budget,
            max_trials=settings.max_trials,
            seed=settings.seed,
            objective=settings.objective,
            flops=kernel.flops(problem.shape) if kernel.flops else None,
            bytes_moved=moved(problem.shape) * problem.itemsize if moved and problem.itemsize else None,
            notes=(kernel.note,) if kernel.note else (),
        )
        self.legible = {*request.named, *problem.adapter.constants(problem.fn)}
        """The arguments whose text the store may keep."""
        self.memory: StoredSearch | None = None
        try:
            self.memory = self._open_memory(problem)
        except Unidentifiable as error:
            self._run = attrs.evolve(self._run, notes=(*self._run.notes, f"the result is not stored: {error}"))

    @functools.cached_property
    def _provider(self) -> tuple[str, Provider]:
        named = self._named
        return pick_provider(self._run.device) if named is None else (label(self._settings.provider), named)

    @property
    def capturing(self) -> bool:
        try:
            return self._provider[1].capturing(self._run.device)
        except UsageError:  # No provider knows the device.
            return False

    def stored(self) -> Result | None:
        """The result, if the store has all that is asked for. Nothing runs, and no handler hears of it."""
        return self.memory.settled(self._since) if self.memory else None

    def carry_out(self) -> Result:
        handlers = [(label(choice), lookup(Handler, choice)) for choice in self._settings.handlers]
        inputs = chain(self._request.kernel.files, inputs_of(self.advice.problem, self._settings))
        refuse_overwriting(outputs_of(handler for _, handler in handlers), inputs)
        if (result := self.stored()) is not None:
            return replay_result(result, handlers)
        if self.capturing:
            raise UsageError(f"{self._run.name} cannot be tuned during graph capture: tune it before")
        if in_dry_pass():
            raise UsageError(f"{self._run.name} cannot be tuned inside compile_ahead(), whose data is not real")
        with boundary():
            return self._search(handlers)

    def _search(self, handlers: Sequence[tuple[str, Handler]]) -> Result:
        name, provider = self._provider
        run, strategy = attrs.evolve(self._run, provider=name), lookup(Strategy, self._settings.strategy)
        if self.memory is None or (self._request.nested and self.memory.key_folder.is_locked()):
            return run_loop(run, self.advice, strategy, provider, handlers)
        provider.synchronize(run.device)
        with self.memory.key_folder.lock():
            if (result := self.stored()) is None:  # Another process may have been at it.
                self.explain()
                earlier = self.memory.resume(afresh=self._settings.retune)
                if seeds := find_seeds(self.memory.key_folder, self.advice):
                    note = f"the search starts from {len(seeds)} imported config{'s' * (len(seeds) > 1)}"
                    run, strategy = attrs.evolve(run, notes=(*run.notes, note)), _Seeded(seeds, strategy)
                related = functools.partial(find_related, self.memory, self.advice, run.objective)
                return run_loop(run, self.advice, strategy, provider, handlers, self.memory, earlier, related)
        return replay_result(result, handlers)

    def first_configs(self) -> list[Config]:
        """Those that a search would try before it has seen any trial."""
        memory, strategy = self.memory, lookup(Strategy, self._settings.strategy)
        related = functools.partial(find_related, memory, self.advice, self._run.objective) if memory else tuple
        feed = Proposals(self._run, self.advice, strategy, lambda trial: None, related=related)
        feed.set_width(_FIRST_WAVE)
        return list(islice(feed, _MAX_AHEAD))

    def compile_ahead(self, configs: Sequence[Config]) -> None:
        self._provider[1].compile_ahead(self.advice.problem, {each: self.advice.derive(each) for each in configs})

    def explain(self) -> None:
        if self._settings.explain and self.memory is not None:
            why = "retune was asked for" if self._settings.retune else explain_miss(self.memory)
            log.warning("no stored winner for %s (%s): %s", self._run.name, spell(self.memory.key_folder.key.call), why)

    def _open_memory(self, problem: Problem) -> StoredSearch | None:
        request, settings = self._request, self._settings
        if settings.store is None:
            return None
        device = problem.device
        key = Key(
            kernel=problem.name,
            source=request.source or digest([problem.fn, request.kernel.make_args] if request.device else problem.fn),
            device=" ".join(filter(None, [device.name or device.kind, device.arch and f"({device.arch})"])),
            toolchain=problem.adapter.toolchain(problem.fn),
            call=call_key(problem.arguments if request.key is None else request.key),
        ).concealing(problem.arguments, self.legible, problem.dtype)
        judging = [problem.reference, problem.check, problem.outputs, problem.timer, problem.objective, self._named]
        searching = [problem.default, settings.strategy, settings.heuristics, settings.seed]
        # With a key of the caller's, the grid may close over sizes that are meant not to count.
        method = digest([judging, searching, problem.grid if request.key is None else None])
        return StoredSearch(
            key_folder_at(settings.store, key), self.advice, self._run, method, request.space_digest(problem.space)
        )


def _describe(request: Request, named: Provider | None) -> Problem:
    kernel, device, dtype = request.kernel, request.device, request.dtype
    arrays = list(find_arrays([*request.args, *request.kwargs.values()]))
    if device is None or (place_of(arrays) != device.place and (arrays or named is None)):
        device = pick_device(place_of(arrays), named)
    if dtype is None:
        dtype = next((array.dtype for array in arrays if "float" in str(array.dtype)), None)
    adapter = pick_adapter(kernel.fn)
    inner = adapter.unwrap(kernel.fn)
    space = adapter.configs(kernel.fn, request.args, request.kwargs) if kernel.space is None else kernel.space
    if space is None:
        raise UsageError("give the configs to choose from, as in space=Space(BLOCK=pow2(64, 1024))")
    if kernel.reference is not None and not callable(kernel.reference):
        raise UsageError(f"reference must be a function of the arguments, not a {type(kernel.reference).__name__}")
    problem = Problem(
        name=kernel.name or getattr(inner, "__name__", None) or type(inner).__name__,
        fn=kernel.fn,
        adapter=adapter,
        space=space_at(space, request.shape or {}),
        device=kernel.device or device,
        args=request.args,
        kwargs=dict(request.kwargs),
        parameters=parameter_names(inner),
        grid=kernel.grid,
        reference=kernel.reference,
        peer=kernel.peer,
        default=None if kernel.default is None else as_config(kernel.default),
        check=read_check(kernel.check),
        outputs=None if kernel.outputs is None else tuple(as_list(kernel.outputs)),
        op=kernel.op,
        whole_storages=request.whole_storages,
        dtype=None if dtype is None else dtype_name(dtype),
    )
    arguments = problem.arguments
    if twice := [name for name in problem.space.tunables if name in arguments]:
        raise UsageError(f"{', '.join(twice)} is both a tunable and an argument of the call: remove it from one")
    return attrs.evolve(problem, shape=integers(arguments) if request.shape is None else request.shape)
