"""How a call of a self-tuning function gets its config. `autotune` and `choose` have this in common."""

from __future__ import annotations

import contextlib
import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Config, Problem, Result, Space, TuneforkError
from tunefork.kit import Call, Choice, Monitor, Randomness, Snapshot, Tuner, boundary, find_arrays, sizes_of, slices

from . import recursion
from .internals import dynamo, tracing
from .keys import Keys

# How often a thread that waits for a search looks whether that search is waiting for it.
_POLL_S = 0.002


class CallTuner(Tuner):
    """The tuner of a Python function."""

    fails_only_as_it_runs = True
    fn: Any
    """What candidates call, with the config as keyword arguments."""
    keys: Keys
    name: recursion.Name

    @abstractmethod
    def describe_blindly(self) -> Call:
        """A call that has no arguments and allows every config, for when the real ones cannot be read."""

    @abstractmethod
    def guard(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Show symbolic sizes to the rules that forbid configs, so that the graph holds only where they agree."""

    def drawing_apart(self) -> contextlib.AbstractContextManager[object]:
        return Randomness().apart()

    def detach(self, call: Call, problem: Problem) -> Callable[[], Call]:
        snapshot = Snapshot(problem, may_wait=not call.is_retune)
        blank = attrs.evolve(call, args=(), kwargs={}, key={})
        plain = {name: value for name, value in call.key.items() if not any(True for _ in find_arrays([value]))}

        def restore() -> Call:
            args, kwargs = snapshot.arguments()
            return attrs.evolve(blank, args=tuple(args), kwargs=kwargs, key={**self.keys.named(args, kwargs), **plain})

        return restore

    def running(self) -> contextlib.AbstractContextManager[object]:
        table = {**_outer_searches(), self.name: None}
        if (reference := self.settings.get("reference")) is not None:
            table[("reference", *recursion.name_of(reference))] = None
        return recursion.entered(table)


class SelfTuning(ABC):
    """A function that settles the config of each key at its first real call.

    A call that is traced, or that a search is waiting for, settles nothing. It gets a config for itself alone.
    """

    def __init__(self, recipe: tuple[Any, ...], settings: Mapping[str, Any]) -> None:
        self._recipe, self._settings = recipe, settings
        self._choices: dict[Hashable, Choice] = {}
        self._by_size: dict[Hashable, Choice] = {}
        """Where each size needs a check of its own: by key and sizes."""
        self._unsettled: dict[Hashable, Choice] = {}
        """The configs of calls that settle nothing but are repeated: those in a recursion, or in a transform."""
        self.tuner = self._make_tuner()

    @abstractmethod
    def _make_tuner(self) -> CallTuner: ...

    @abstractmethod
    def _bind(self, values: Mapping[str, Any]) -> tuple[Callable[..., Any], Mapping[str, Any]]:
        """The function to call for a config and its derived arguments, and the keyword arguments to add."""

    def _announce(self, config: Config) -> None:  # noqa: B027
        """Hear of the config that a call is about to run with."""

    @functools.cached_property
    def tuner(self) -> CallTuner:
        """A copy makes it at its first use: a function that calls its own tuned form is unpickled after that form."""
        return self._make_tuner()

    @property
    def results(self) -> Mapping[Hashable, Result]:
        """The `Result` behind each key that was tuned or stored."""
        return {key: choice.result for key, choice in self._choices.items() if choice.result and not choice.interim}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        interpreted = dynamo.is_tracing()
        if interpreted and (exported := dynamo.ask_if_exporting(self, "_exported", args, kwargs)) is not None:
            fn, added = self._bind(exported)
            return fn(*args, **kwargs, **added)
        if not interpreted and slices.wanted:
            dynamo.untraced(self.tuner.give_slice)()
        running = {} if interpreted else recursion.running()
        choice = self._known(args, kwargs, running) if interpreted or not tracing.active_tracer() else None
        if choice is None:
            choice = dynamo.untraced(self._decide)(args, kwargs)
        self._announce(choice.config)
        fn, added = self._bind({**choice.config, **choice.derive(args, kwargs)} if choice.derive else choice.config)
        if not running:
            if not interpreted and choice.monitor is not None and choice.monitor.is_due():
                return self._sampled(choice.monitor, functools.partial(fn, *args, **kwargs, **added), args, kwargs)
            return fn(*args, **kwargs, **added)
        with recursion.entered({self.tuner.name: choice.config, **running}):
            return fn(*args, **kwargs, **added)

    def _sampled(
        self, monitor: Monitor, run: Callable[[], Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        """Make a call that its monitor wants to see."""

        def for_retuning() -> Call:
            on_winner = functools.partial(self._take_over, self.tuner.keys.quick(args, kwargs))
            return attrs.evolve(self.tuner.describe(args, kwargs), on_winner=on_winner)

        end = dynamo.untraced(monitor.end)
        is_timed = dynamo.untraced(monitor.begin)(args, kwargs, for_retuning)
        returned = run()
        if is_timed:
            end()
        return returned

    def _known(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], running: recursion.Running) -> Choice | None:
        try:
            key = self.tuner.keys.quick(args, kwargs)
            choice = self._settled(key, args, kwargs)
        except Exception:  # A key cannot always be read from tensors with no data. `_decide` raises any other error.
            return None
        if choice is None and self.tuner.name in running:
            return self._unsettled.get((key, _frozen(running[self.tuner.name])))
        return None if choice is not None and choice.interim else choice  # Each use of one must be seen.

    def _settled(self, key: Hashable, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Choice | None:
        choice = self._choices.get(key)
        if choice is not None and choice.per_size:
            choice = self._by_size.get((key, sizes_of((args, kwargs))))
        return None if choice is not None and choice.holds_while is not None and not choice.holds_while() else choice

    def _decide(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Choice:
        if reason := tracing.why_untunable([*args, *kwargs.values()]):
            return self._traced(args, kwargs, repeated=reason == tracing.TRANSFORMED)
        tuner = self.tuner
        key = tuner.keys.quick(args, kwargs)
        if running := self._lock_unless_awaited():
            return self._settled(key, args, kwargs) or self._inner(key, args, kwargs, running.get(tuner.name))
        try:
            choice = self._settled(key, args, kwargs) or self._settle(key, tuner.describe(args, kwargs))
        finally:
            tuner.lock.release()
        return self._decide(args, kwargs) if choice.interim and tuner.before_interim() else choice

    def _lock_unless_awaited(self) -> recursion.Running:
        """Take the tuner's lock and give an empty table, or give the table of the search that waits for this call."""
        name, lock = self.tuner.name, self.tuner.lock
        if running := recursion.running():
            # The lock's holder may be waiting for the search that this thread works for.
            return running if name in running or not lock.acquire(blocking=False) else {}
        while name not in (running := recursion.running_elsewhere(waiting=True)):
            # A candidate in this process calls a copy of the function, whose lock is free during the search.
            if name in recursion.running_elsewhere(waiting=False):
                time.sleep(_POLL_S)
            elif lock.acquire(timeout=_POLL_S):
                return {}
        return running

    def _settle(self, key: Hashable, call: Call) -> Choice:
        on_winner = functools.partial(self._take_over, key)
        call = attrs.evolve(call, nested=bool(_outer_searches()), is_repeat=key in self._choices, on_winner=on_winner)
        with self.tuner.deciding():
            choice = self.tuner.pick(call)
            if not self.tuner.capturing(call):
                with boundary():  # A recomputation of this call would not repeat it.
                    self.tuner.reset_to_zero(call)
        if not choice.provisional:
            self._keep(key, sizes_of((call.args, call.kwargs)) if choice.per_size else None, choice)
        return choice

    def _keep(self, key: Hashable, sizes: Hashable, choice: Choice) -> None:
        if choice.per_size:
            self._by_size[key, sizes] = choice
        kept = self._choices.get(key)
        if kept is None or kept.interim or (choice.monitor is not None and choice.monitor is kept.monitor):
            self._choices[key] = choice
        self._unsettled.clear()

    def _take_over(self, key: Hashable, call: Call, choice: Choice) -> Callable[[], None]:
        """Hear of the end of a search in the background. See `Call.on_winner`."""
        sizes = sizes_of((call.args, call.kwargs))

        def change() -> None:
            with self.tuner.lock:
                for refuted in choice.refutes:
                    self._drop(refuted)
                if not choice.provisional:
                    self._keep(key, sizes, choice)
                    return
                self._by_size.pop((key, sizes), None)
                if self._choices[key].interim:
                    self._choices[key] = self._choices[key].lapsed()

        return change

    def _drop(self, config: Config) -> None:
        """Have each call that runs a config ask again, as other keys and sizes share a winner."""
        for table in (self._choices, self._by_size):
            table.update({at: each.lapsed() for at, each in table.items() if each.config == config})

    def _inner(
        self, key: Hashable, args: tuple[Any, ...], kwargs: Mapping[str, Any], outer: Mapping[str, Any] | None
    ) -> Choice:
        """For a call in a recursion: the stored winner, else the outer call's config if it is allowed, else a guess.

        The key that is under search has no stored winner, so a candidate is tried as it will run if it wins.
        """
        tuner, memo = self.tuner, (key, _frozen(outer))
        if (choice := self._unsettled.get(memo)) is None:
            call = tuner.describe(args, kwargs)
            if (choice := tuner.stored(call)) is None:
                config = _as_allowed(call, outer)
                choice = tuner.guess(call) if config is None else tuner.fixed(call, config)
            self._unsettled[memo] = choice
        return choice

    def _traced(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, repeated: bool = False) -> Choice:
        """For a call that cannot be tuned: the winner for the sizes that it is traced with, or a guess."""
        tuner = self.tuner
        is_strict = tuner.is_strict and (repeated or tracing.reaches_data([*args, *kwargs.values()]))
        with tracing.suspended():
            example = tracing.examples((args, kwargs))
            try:
                key = tuner.keys.quick(*example)
                if repeated and (choice := self._unsettled.get((key, tracing.TRANSFORMED))) is not None:
                    return choice
                call, known = tuner.describe(*example), self._choices.get(key)
            except TuneforkError:
                raise
            except Exception:  # The key or the pruner reads data, or even the shapes are unknown.
                call = tuner.describe_blindly()
                return tuner.unrunnable(call) if is_strict else tuner.unless_missing(call, tuner.guess(call))
            with contextlib.suppress(Exception):  # A rule need not take symbolic sizes.
                tuner.guard(args, kwargs)
            if is_strict:
                sizes_of((args, kwargs))  # A graph then holds only for the sizes that were checked.
                choice = tuner.unrunnable(call, "under a tracer or a transform")
            else:
                config = None if known is None or known.has_lapsed else _as_allowed(call, known.config)
                choice = tuner.unless_missing(call, tuner.guess(call)) if config is None else tuner.fixed(call, config)
            if repeated and not is_strict:
                self._unsettled[key, tracing.TRANSFORMED] = choice
            elif choice.derive is not None:
                derived = _guarded(choice.derive, args, kwargs, choice.derive(*example))
                return attrs.evolve(choice, derive=lambda args, kwargs: derived)
            return choice

    def _exported(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The config and the derived arguments of a call in a strict export."""
        choice = self._traced(args, kwargs)
        return {**choice.config, **(choice.derive(args, kwargs) if choice.derive else {})}

    def _copy(self, attributes: Mapping[str, Any]) -> tuple[Any, ...]:
        """What `__reduce__` gives for a copy with these attributes. The choices go along, and the handlers do not."""
        plain = {key: each for key, each in self._choices.items() if each.derive is None and not each.interim}
        choices = {key: Choice(each.config, "stored", per_size=each.per_size) for key, each in plain.items()}
        sized = {key: each for key, each in self._by_size.items() if each.derive is None and not each.interim}
        by_size = {key: Choice(each.config, "stored") for key, each in sized.items()}
        settings = {name: value for name, value in self._settings.items() if name != "handlers"}
        state = {
            "_recipe": self._recipe,
            "_settings": settings,
            "_choices": choices,
            "_by_size": by_size,
            "_unsettled": {},
        }
        return object.__new__, (type(self),), {**state, **attributes}


def _outer_searches() -> recursion.Running:
    """The searches that this thread works for, or that may have given it its work."""
    return recursion.running() or recursion.running_elsewhere(waiting=False)


def _frozen(config: Mapping[str, Any] | None) -> Hashable:
    return None if config is None else tuple(config.items())


def _as_allowed(call: Call, values: Mapping[str, Any] | None) -> Config | None:
    """The config among these values, which may include derived arguments, if the call may run with it."""
    if values is None:
        return None
    default = None if call.default is None else next(iter(Space.of([call.default])))
    tunables = {*call.space.tunables, *(default or ())}
    config = Config({name: value for name, value in values.items() if name in tunables})
    return config if config == default or config in call.space else None


def _guarded(
    derive: Callable[[Sequence[Any], Mapping[str, Any]], Mapping[str, Any]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    expected: Mapping[str, Any],
) -> Mapping[str, Any]:
    """Derived arguments that hold wherever the graph does. Sizes are fixed only for a heuristic that needs numbers."""
    derived = derive(args, kwargs)
    if not any(map(tracing.is_symbolic, derived.values())) and derived == expected:
        return derived

    def fixed(value: Any) -> Any:
        return int(value) if type(value).__name__ == "SymInt" else value

    return derive([*map(fixed, args)], {name: fixed(value) for name, value in kwargs.items()})
