"""The part of `autotune` that is the same for every kind of function: modes, keys, the store and threads."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import attrs

from .._errors import TuneforkError, Unrepeatable, UsageError, log, warn_once
from .._model.config import Config, as_config
from .._model.kernel import Kernel
from .._model.result import FAULTY, Interrupted, Result, TuningError
from .._model.space import Space
from .._plugins.selection import pick_adapter, why_untunable
from .._run.dry_pass import in_dry_pass
from .._run.plan import Plan, Request
from .._store.digest import Unidentifiable, digest
from .._store.keys import call_key, differences, distance, spell
from .._system.boundary import boundary
from . import run_session
from .guesses import Origin, guesses
from .policy import Policy
from .record import record_call

# A warning names an argument once it has had this many values.
MANY_VALUES = 8
# Each guess may cost a compile.
_MAX_GUESSES = 64


@attrs.frozen(kw_only=True, eq=False)
class Call:
    """One call of a self-tuning function."""

    fn: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    key: Mapping[str, Any]
    """Named values, before bucketing. A tensor stands for its shape, strides and dtype."""
    space: Space
    """The configs that are allowed for this call."""
    default: Any = None
    grid: Any = None
    whole_storages: bool = False
    """See `Problem`."""
    named: Sequence[str] = ()
    """The arguments that the user named in `key=`. The store keeps their text, and a digest of any other."""
    nested: bool = False
    """Whether another search is waiting for this call, which therefore must not wait for a lock of the store."""


@attrs.frozen(eq=False)
class Choice:
    config: Config
    origin: Origin
    result: Result | None = attrs.field(default=None, kw_only=True)
    """The search that it won. A guess has none."""
    derive: Callable[[Sequence[Any], Mapping[str, Any]], Mapping[str, Any]] | None = attrs.field(
        default=None, kw_only=True
    )
    """If heuristics add arguments to the config: gives them for (args, kwargs). Use it for every call."""
    provisional: bool = attrs.field(default=False, kw_only=True)
    """Whether it is for this one call: one on throwaway data or none, or one that a search makes. Do not keep it."""


class Tuner(ABC):
    """Picks the config of each key, once. An adapter subclasses it, and keeps its own quick path for known keys."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = dict(settings)
        self.lock = threading.RLock()
        self._sources: dict[int, tuple[Any, str | None]] = {}
        self._choices: dict[tuple[str, frozenset[tuple[str, Any]]], list[Choice]] = {}
        self._values: dict[str, set[Any]] | None = {}
        self._searching = False
        # One call's space goes into several plans.
        self._space_digest = functools.lru_cache(maxsize=1)(digest)
        _TUNERS.add(self)

    @abstractmethod
    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call: ...

    @property
    def mode(self) -> str:
        return Policy.read(self.settings).mode

    @property
    def widen(self) -> bool:
        return Policy.read(self.settings).widen

    @property
    def timer(self) -> str | None:
        return Policy.read(self.settings).settings.timer

    def capturing(self, call: Call) -> bool:
        return self._plan(call, {"store": False})[0].capturing

    def report(self, call: Call, choice: Choice, *, elapsed_s: float = 0.0) -> None:
        """Count a choice in the summary of `tunefork run`. `pick` does this itself."""
        name = getattr(pick_adapter(call.fn).unwrap(call.fn), "__name__", type(call.fn).__name__)
        run_session.report(name, choice.origin, choice.result, elapsed_s)

    def usable(self, call: Call, choice: Choice) -> bool:
        """Whether a config that was not just tuned can be launched for this call. Launch nothing to find out."""
        return True

    def note_grid(self, call: Call) -> Any:
        """The call's grid as JSON data, for `record` mode."""
        return None

    def rebuild_grid(self, data: Any) -> Any:
        return None

    def rehearse(self, call: Call) -> Choice:
        """Tune a call that was rebuilt from a record. Its arguments are made up, so they may well crash a kernel."""
        return self.search_with(call)

    def pick(self, call: Call) -> Choice:
        """The config for a call whose key the adapter has not met. It may tune, on copies of the arguments."""
        with self.lock:
            if in_dry_pass() or why_untunable(call.args, call.kwargs):
                return attrs.evolve(self.guess(call), provisional=True)
            started = time.monotonic()
            plan, key = self._plan(call, {})
            problem, mode = plan.advice.problem, self.mode
            earlier = self._choices.setdefault((problem.device.name, frozenset(key.items())), [])
            for choice in earlier:  # Of another call in the same bucket.
                if (choice.config == problem.default or choice.config in problem.space) and self.usable(call, choice):
                    return choice
            if mode == "record":
                record_call(plan, functools.partial(self.note_grid, call))
            # A reference that calls the function that it judges must not start the same search again.
            if mode != "tune" or self._searching or plan.capturing:
                choice = self.stored(call) or self.guess(call)
                if mode == "tune" and choice.result is None and not self._searching:
                    warn_once(f"{problem.name} met a new key during graph capture, and keeps a guess: call it before")
                elif choice.result is None and not self._searching and problem.reference is not None:
                    warn_once(f"{problem.name} gets a guess in {mode} mode, which is not checked against its reference")
            else:
                choice = self._search_and_watch(call, plan, key)
            if (result := choice.result) and result.checked is None and result.left_out and len(result.ranked) > 1:
                outputs = ", ".join(result.left_out)
                warn_once(
                    f"the configs of {problem.name} disagree on {outputs}, and the fastest is used: give reference="
                )
            if mode == "frozen" and plan.memory is not None and not os.path.exists(root := plan.memory.key_folder.root):
                warn_once(f"the store {root} does not exist, so frozen mode can only guess")
            if self._searching:
                return attrs.evolve(choice, provisional=True)
            earlier.append(choice)
            self.report(call, choice, elapsed_s=time.monotonic() - started)
            return choice

    def compile_ahead(self, call: Call, **settings: Any) -> None:
        """Have the provider begin to compile what `pick` will need for a call like this. Nothing runs or is stored."""
        plan, _ = self._plan(call, settings)
        if (result := plan.stored()) is not None:
            plan.compile_ahead([result.best.config])
        elif settings.get("mode", self.mode) in ("tune", "off"):
            plan.compile_ahead(plan.first_configs())
        else:
            plan.compile_ahead([config for config, _, _ in islice(guesses(plan), 1)])

    def search(self, call: Call) -> Choice:
        """What `pick` does in `tune` mode. Override it to make several searches, or to fall back when one raises."""
        return self.search_with(call)

    def search_with(self, call: Call, **settings: Any) -> Choice:
        """The stored winner, or else a new one, under other settings where given."""
        plan, _ = self._plan(call, settings)
        choice = _winner(plan, plan.carry_out())
        if choice.origin == "stored" and not self.usable(call, choice):
            # The key does not cover all that decides whether a config works.
            plan, _ = self._plan(call, {**settings, "retune": True})
            choice = _winner(plan, plan.carry_out())
        return choice

    def stored(self, call: Call, **settings: Any) -> Choice | None:
        """The winner of the very search that `search_with` would make."""
        plan, _ = self._plan(call, settings)
        result = plan.stored()
        return choice if result is not None and self.usable(call, choice := _winner(plan, result)) else None

    def fixed(self, call: Call, config: Mapping[str, Any]) -> Choice:
        """A config that was decided in another way, with the arguments that heuristics derive for it."""
        return _choice(self._plan(call, {"store": False})[0], as_config(config), "heuristic", None)

    def guesses(self, call: Call) -> Iterator[Choice]:
        """Usable configs, best first, found without timing: stored ones, the nearest shapes', then unmeasured ones."""
        plan, _ = self._plan(call, {})
        seen: set[Config] = set()
        for config, origin, result in guesses(plan):
            if config not in seen and len(seen) < _MAX_GUESSES:
                seen.add(config)
                if self.usable(call, choice := _choice(plan, config, origin, result)):
                    yield choice

    def guess(self, call: Call) -> Choice:
        """The first of `guesses`. If there is none, the first config, whose launch will show what is wrong."""
        for choice in islice(self.guesses(call), 1):
            return choice
        return self.fixed(call, next(iter(call.space)) if call.default is None else call.default)

    def must_raise(self, error: TuneforkError) -> bool:
        """Whether a failed search is the user's to hear of, as going on would overrule one of their settings."""
        given = {name for name, value in self.settings.items() if value is not None}
        if isinstance(error, TuningError):
            return bool(given & {"reference", "check"}) and any(t.status in FAULTY for t in error.trials)
        is_misused = isinstance(error, UsageError) and not isinstance(error, Unrepeatable)
        return "reference" in given or (is_misused and bool(given & {"outputs", "timer", "provider"}))

    def _search_and_watch(self, call: Call, plan: Plan, key: Mapping[str, Any]) -> Choice:
        name = plan.advice.problem.name
        if plan.memory is None and Policy.read(self.settings).settings.explain:
            met = (dict(other) for (_, other), choices in self._choices.items() if choices)
            closest = min(met, key=lambda other: (len(differences(key, other)), distance(key, other)), default=key)
            why = "; ".join(["no store is in use", *differences(key, closest)])
            log.warning("no stored winner for %s (%s): %s", name, spell(key), why)
        self._searching = True
        try:
            with boundary():
                choice = self.search(call)
        except Interrupted:
            log.warning("the tuning of %s was interrupted%s", name, ", and will resume" * (plan.memory is not None))
            # Python ends with the status of a Ctrl-C only for this very class.
            raise KeyboardInterrupt from None
        finally:
            self._searching = False
        if choice.origin == "tuned" and self._values is not None:
            for part, value in key.items():
                self._values.setdefault(part, set()).add(value)
            if restless := [part for part, values in self._values.items() if len(values) >= MANY_VALUES]:
                self._values = None
                log.warning(
                    "%s has been tuned for %d values of %s: round them with bucket= or TUNEFORK_BUCKET=pow2",
                    *(name, MANY_VALUES, " and ".join(restless)),
                )
        return choice

    def _plan(self, call: Call, overrides: Mapping[str, Any]) -> tuple[Plan, dict[str, Any]]:
        policy = Policy.read({**self.settings, **overrides})
        if id(call.fn) not in self._sources:
            # Once only: state that the function refers to may change as it runs.
            self._sources[id(call.fn)] = (call.fn, None)
            with contextlib.suppress(Unidentifiable):
                self._sources[id(call.fn)] = (call.fn, digest(call.fn))
        settings = policy.settings
        try:
            key = _as_called(policy.buckets.apply(call_key(call.key)), call.kwargs)
        except Unidentifiable:
            key, settings = {"call": object()}, attrs.evolve(settings, store=False)
        fields = {**policy.kernel, "default": call.default}
        request = Request(
            kernel=Kernel(fn=call.fn, space=call.space, grid=call.grid, **fields),
            args=call.args,
            kwargs=call.kwargs,
            key=key,
            named=call.named,
            source=self._sources[id(call.fn)][1],
            space_digest=self._space_digest,
            adjustable=False,
            whole_storages=call.whole_storages,
            nested=call.nested,
        )
        return Plan(request, settings), key


def _release_tuners() -> None:
    """In a forked child, the threads that were tuning are gone, and must not be waited for."""
    for tuner in _TUNERS:
        if tuner.lock.acquire(blocking=False):
            tuner.lock.release()
        else:
            tuner.lock, tuner._searching = threading.RLock(), False


_TUNERS: weakref.WeakSet[Tuner] = weakref.WeakSet()
os.register_at_fork(after_in_child=_release_tuners)


def _as_called(key: Mapping[str, Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """With the dtypes of keyword arguments last, as passed. Other tools' keys have no names, only that order."""
    last = {part: key[part] for name in kwargs if (part := f"{name}.dtype") in key and f"{name}.shape" not in key}
    return {**{part: value for part, value in key.items() if part not in last}, **last}


def _winner(plan: Plan, result: Result) -> Choice:
    return _choice(plan, result.best.config, "stored" if result.reused == len(result.trials) else "tuned", result)


def _choice(plan: Plan, config: Config, origin: Origin, result: Result | None) -> Choice:
    return Choice(config, origin, result=result, derive=plan.advice.deriver(config))
