"""What stands in for Triton's `Autotuner.run`, in `tunefork.autotune` and after `install`."""

from __future__ import annotations

import inspect
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from types import MethodType
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from tunefork import Space, TuneforkError, TuningError, UsageError
from tunefork.kit import Call, Choice, Unrepeatable, boundary, warn_once, why_untunable

from .. import configs
from ..internals import autotuner, intercept
from ..internals.launch_cache import Extra, LaunchCache
from .tuner import KernelTuner
from .unseen import is_capturing, time_as_triton, unseen

_ABSENT: Any = object()
# A time that loses to every measured one.
_LAST_MS = 1e12


class Driver:
    """tunefork's side of one autotuner. The configs that were chosen stay in the autotuner's own `cache`."""

    def __init__(self, owner: Any, space: Space | None = None, settings: Mapping[str, Any] | None = None) -> None:
        self.owner, self.tuner = owner, KernelTuner(owner, space, settings or {})
        self.shortcuts = LaunchCache(owner, self.launch)
        self.plain = autotuner.is_plain(owner)
        """Whether tunefork can tune it at all."""
        self.off = False
        vars(owner).setdefault("nargs", None)  # As Triton leaves it after each call.
        self.choices: dict[tuple[Any, ...] | None, tuple[Any, Choice]] = {}
        """By key: the `triton.Config`, and how it was chosen."""
        self._timings: dict[tuple[Any, ...], dict[Any, list[float]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels to a worker inside a function that is being tuned. Its state is made again there."""
        return _Travelling, (
            self.tuner.space,
            {k: v for k, v in self.tuner.settings.items() if k != "handlers"},
            self.tuner.keyed,
        )

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any], how: dict[str, Any]) -> Any:
        """`how` has the grid and `warmup`, if they were given."""
        owner = self.owner
        named = self.tuner.named(args, kwargs)
        key, config, doubtful = None, owner.configs[0], False
        if report := intercept.reporter():  # Through a `kernel[grid]` that was made before.
            return report(owner, args, kwargs, how.get("grid"))
        if self.has_choice and not self.off:
            key = autotuner.key_of(owner, named)
            if (config := owner.cache.get(key)) is None:
                config, doubtful = self._decide(key, args, kwargs, how)
        if self.off:
            return autotuner.STOCK_RUN(owner, *args, **kwargs, **how)
        if config is None:
            # Triton's procedure calls a subclass's `_bench`, and that one gets its times from tunefork.
            timed_here = self.plain and autotuner.has_own_procedure(owner)
            with self.tuner.lock, autotuner.as_stock(not timed_here), autotuner.while_choosing(owner, unseen()):
                return autotuner.STOCK_RUN(owner, *args, **kwargs, **how)
        owner.best_config = config
        if config.pre_hook is not None:
            with autotuner.called_with(owner, args):
                config.pre_hook({**named, **how, **config.all_kwargs()})
        values = config.all_kwargs()  # The hook may have changed them.
        derive = self._deriver(key, config, args, kwargs)
        compiled = owner.fn.run(*args, **kwargs, **how, **values, **(derive(args, kwargs) if derive else {}))
        if doubtful:
            owner.cache.setdefault(key, config)
        if self.plain and not how.get("warmup"):
            self.shortcuts.remember((args, kwargs), key, config, self._extra(values, derive), compiled)
        return compiled

    @property
    def has_choice(self) -> bool:
        return self._searches_one or len(self.owner.configs) > 1

    @property
    def _searches_one(self) -> bool:
        """Whether even a lone config goes through a search, for its check."""
        return self.tuner.space is not None or self.tuner.settings.get("reference") is not None

    def timing(self, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For a subclass that compares configs itself: times by which it picks tunefork's winner, or None."""
        tuner, how = self.tuner, {name: kwargs.pop(name) for name in ("grid", "warmup") if name in kwargs}
        key = autotuner.key_of(self.owner, tuner.named(args, kwargs))
        with tuner.lock, boundary():
            if key not in self._timings:
                is_ours = self.plain and tuner.mode != "off" and not self._launches_its_own_way
                self._timings[key] = self._rank(tuner.describe(args, kwargs, how.get("grid"))) if is_ours else {}
        timings = self._timings[key]
        # A config that the subclass has made up is not among them, and is timed as Triton times it.
        return next((timings[each] for each in timings if each is config or vars(each) == vars(config)), None)

    def _rank(self, call: Call) -> dict[Any, list[float]]:
        """Times for all of a call's configs, or none if it is left to Triton.

        The subclass may rule out the winner, and all that agree with it. So a config that only lost the vote or was
        never tried comes last, and is not barred.
        """
        tuner = self.tuner
        try:
            choice = tuner.pick(call)
        except Unrepeatable as error:
            warn_once(f"{self.owner.base_fn.__name__} is launched with its first config: {error}")
            choice = tuner.guess(call)
        except TuneforkError:
            return {}
        measured, trials = _timings(tuner, call, choice), choice.result.trials if choice.result else ()
        is_vote = choice.result is not None and choice.result.checked == "vote"
        barred = {each.config for each in trials if each.status != "ok" and not (each.status == "wrong" and is_vote)}
        ranks = {}
        for config in call.space:
            times = measured.get(own := tuner.to_triton(call, config), [math.inf])
            ranks[own] = times if times[0] < math.inf else [math.inf if config in barred else _LAST_MS] * 3
        return ranks

    @property
    def _launches_its_own_way(self) -> bool:
        """Whether a launch has steps that a worker would leave out, and nothing asks for more than Triton does."""
        return autotuner.has_own_launch(self.owner) and not self._searches_one

    def _decide(
        self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any], how: dict[str, Any]
    ) -> tuple[Any, bool]:
        """The config, or None to leave it to Triton. And whether to keep it only if its launch works."""
        owner, tuner = self.owner, self.tuner
        with tuner.lock:
            if key in owner.cache:
                return owner.cache[key], False
            if (mode := tuner.mode) == "off" and self.tuner.space is None:
                self.off = True
                return None, False
            if why_untunable(args, kwargs):  # Triton's own procedure would settle the key too.
                call = tuner.untimed(tuner.describe(args, kwargs, how.get("grid")))
                guess = tuner.guess(call).config if self.plain else configs.first_of(call.space)
                return tuner.to_triton(call, guess), False
            with boundary():
                return self._choose(key, mode, args, kwargs, how)

    def _choose(
        self, key: tuple[Any, ...], mode: str, args: tuple[Any, ...], kwargs: dict[str, Any], how: dict[str, Any]
    ) -> tuple[Any, bool]:
        """`_decide`, for a call on real tensors."""
        owner, tuner = self.owner, self.tuner
        if autotuner.has_own_procedure(owner) and self.plain and self.tuner.space is None:
            return None, False
        is_foreign = not self.plain or self._launches_its_own_way
        if is_foreign and mode == "tune" and self.tuner.space is None and not is_capturing():
            return None, False
        started, call = time.monotonic(), tuner.describe(args, kwargs, how.get("grid"))
        if clash := sorted(kwargs.keys() & call.space.tunables.keys() - {*configs.OPTIONS}):
            raise UsageError(f"Conflicting meta-parameters: {', '.join(clash)} is also set by a config")
        first = tuner.to_triton(call, call.default or configs.first_of(call.space))
        name = owner.base_fn.__name__
        if not self.plain:
            warn_once(f"{name} is launched with its first config: tunefork does not know its inner decorators")
            return first, True
        if how.get("warmup"):  # Nothing is launched, so nothing can be learned.
            return tuner.to_triton(call, tuner.guess(call).config), False
        if call.space.size == 1 and not (self._searches_one or tuner.widen):
            if autotuner.TIMES_A_LONE_CONFIG:
                self._reset(call, first, how)
            return owner.cache.setdefault(key, first), False
        try:
            choice = tuner.pick(call if mode == "tune" else tuner.untimed(call))
        except TuneforkError as error:
            if tuner.must_raise(error):
                raise
            if (
                mode == "tune"
                and self.tuner.space is None
                and not isinstance(error, TuningError | Unrepeatable)
                and not is_capturing()
            ):
                warn_once(f"{name} is left to Triton's own autotuner: {error}")
                return None, False
            warn_once(f"{name} is launched with its first config: {error}")
            if isinstance(error, Unrepeatable):  # The first that compiles and fits, as Triton would skip others.
                first = tuner.to_triton(call, tuner.guess(call).config)
                self._reset(call, first, how)
            return first, True
        config = tuner.to_triton(call, choice.config)
        if choice.provisional:  # Another thread has just begun a pass on throwaway data.
            return config, False
        self._reset(call, config, how)
        owner.configs_timings, owner.bench_time = _timings(tuner, call, choice), time.monotonic() - started
        self.choices[key], owner.cache[key] = (config, choice), config
        autotuner.announce(owner, key, choice.origin == "tuned")
        return config, False

    def _deriver(self, key: Any, config: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Extra | None:
        """For the config that is really launched, which the user may have put in the cache."""
        chosen, choice = self.choices.get(key, (None, None))
        if choice is None or chosen is not config:
            values = config.all_kwargs()
            if not self.plain or not autotuner.missing(self.owner, {*self.tuner.named(args, kwargs), *values}):
                return None
            call = Call(fn=self.owner, args=args, kwargs=kwargs, key={}, space=Space.of([config]))
            choice = self.tuner.fixed(call, values)
            self.choices[key] = (config, choice)
        return choice.derive

    def _reset(self, call: Call, config: Any, how: Mapping[str, Any]) -> None:
        """As Triton does after tuning, so that a first call gives the same result with or without a store."""
        if is_capturing():  # It would be repeated with every replay.
            return
        self.tuner.reset_to_zero(call)
        if autotuner.is_users(self.owner.pre_hook):
            named = self.tuner.named(call.args, call.kwargs)
            with unseen():
                self.owner.pre_hook({**named, **how, **config.all_kwargs()}, reset_only=True)

    def _extra(self, values: Mapping[str, Any], derive: Extra | None) -> Extra | None:
        """What heuristics, tunefork's and the kernel's own, add to a config for a call."""
        names = self.owner.arg_names
        rules = autotuner.rules(self.owner)

        def extra(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
            added = dict(derive(args, kwargs)) if derive else {}
            named = {**dict(zip(names, args, strict=False)), **kwargs, **values, **added}
            for name, rule in rules:
                named[name] = added[name] = rule(named)
            return added

        return extra if rules else derive


class _Travelling:
    owner = None

    def __init__(self, *parts: Any) -> None:
        self.parts = parts


def driver_of(owner: Any) -> Driver:
    found = vars(owner).get("_tunefork")
    if found is None:
        found = vars(owner).setdefault("_tunefork", Driver(owner))
    elif found.owner is not owner:  # The autotuner is a copy.
        space, settings, keyed = found.parts if isinstance(found, _Travelling) else found.__reduce__()[1]
        found = owner._tunefork = Driver(owner, space, settings)
        found.tuner.keyed = keyed
    return found  # type: ignore[no-any-return]


def run(self: Any, /, *args: Any, grid: Any = _ABSENT, warmup: Any = _ABSENT, **kwargs: Any) -> Any:
    driver = self.__dict__.get("_tunefork")
    if driver is None or driver.owner is not self:
        driver = driver_of(self)
    if warmup is False and grid is not _ABSENT:
        return driver.shortcuts.launch(grid, *args, **kwargs)
    return driver.launch(args, kwargs, {k: v for k, v in (("grid", grid), ("warmup", warmup)) if v is not _ABSENT})


def with_grid(self: Any, grid: Any) -> Any:
    """`kernel[grid]`. It goes straight to the shortcut, unless someone has put another `run` in the way."""
    state = self.__dict__
    driver = state.get("_tunefork")
    if driver is None or driver.owner is not self or type(self).run is not run or "run" in state or grid is None:
        return triton.KernelInterface.__getitem__(self, grid)
    return MethodType(driver.shortcuts.launch, grid)  # As functools.partial, but quicker.


def bench(self: Any, /, *args: Any, config: Any, **kwargs: Any) -> Any:
    driver = driver_of(self)
    if driver.tuner.mode == "off":
        return autotuner.STOCK_BENCH(self, *args, config=config, **kwargs)
    timing = None if autotuner.STOCK.get() else driver.timing(config, args, dict(kwargs))
    return time_as_triton(self, config, args, kwargs) if timing is None else timing


class Tuned(Autotuner):  # type: ignore[misc]
    """A kernel under `tunefork.autotune`."""

    run, __getitem__, _bench = run, with_grid, bench

    @property
    def results(self) -> dict[tuple[Any, ...], Any]:
        """The `Result` behind each key of `cache` that was tuned or stored."""
        return {
            key: choice.result
            for key, (_, choice) in driver_of(self).choices.items()
            if key is not None and choice.result
        }


def decorate(fn: Any, given: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Tuned:
    space = given if isinstance(given, Space) else None
    # Whoever else reads `configs` compiles them all, so of a space it has one.
    listed = (
        list(given or ())
        if space is None
        else [settings.get("default") or (first := configs.first_of(space)).origin or first]
    )
    if not all(isinstance(each, triton.Config | Mapping) for each in listed):
        raise UsageError(f"autotune takes a Space, or a list of triton.Configs or dicts, not {given!r}")
    if space is not None or not isinstance(given, list) or any(isinstance(each, Mapping) for each in listed):
        given = [configs.to_triton(each) if isinstance(each, Mapping) else each for each in listed]
    named = {**options, "key": options["key"] or []}
    tuned = Tuned(fn, fn.arg_names, given, **named)
    for name in (*named["key"], *tuned.reset_to_zero, *tuned.restore_value):
        if name not in inspect.signature(tuned.base_fn).parameters:
            warn_once(f"{tuned.base_fn.__name__} has no parameter {name!r}, so naming it to autotune does nothing")
    driver = tuned._tunefork = Driver(tuned, space, settings)
    driver.tuner.keyed = options["key"] is not None
    return tuned


def _timings(tuner: KernelTuner, call: Call, choice: Choice) -> dict[Any, list[float]]:
    """As Triton has them: the median and the 20th and 80th percentiles, in ms. The winner's is the least."""
    winner = tuner.to_triton(call, choice.config)
    if choice.result is None:
        return {winner: [0.0] * 3}
    least = min(trial.time_us or math.inf for trial in choice.result.trials if trial.config == choice.config)
    given = {config: config.origin for config in call.space if config.origin} if call.space.explicit else {}
    timings = {}
    for trial in choice.result.trials:
        time_us = trial.time_us or math.inf
        time_us = time_us if trial.config == choice.config else max(time_us, least * (1 + 1e-9))
        spread = statistics.quantiles(trial.samples_us, n=5)[::3] if len(trial.samples_us) > 1 else [time_us] * 2
        config = given.get(trial.config) or configs.to_triton(trial.config, call.kwargs, winner.pre_hook)
        timings[config] = [each / 1000 for each in (time_us, *spread)]
    return timings
