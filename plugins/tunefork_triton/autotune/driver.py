"""What one autotuner does for a launch: find the key's config, choose one if there is none, and launch it."""

from __future__ import annotations

import copy
import functools
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from tunefork import Space, TuneforkError, TuningError, UsageError
from tunefork.kit import (
    Call,
    Choice,
    Monitor,
    Unrepeatable,
    boundary,
    is_capturing,
    sizes_of,
    slices,
    strays,
    tensors_in,
    warn_once,
    why_untunable,
)

from .. import configs
from ..internals import autotuner
from ..internals.launch_cache import Extra, LaunchCache
from .timings import timings_for_subclass, timings_of
from .tuner import KernelTuner
from .unseen import unseen
from .variants import Variants

Key = tuple[Any, ...]
"""A key of the autotuner's own `cache`."""


class _Decision(NamedTuple):
    """What to do for a new key."""

    config: Any
    """The `triton.Config` to launch, or None to leave the key to Triton's own procedure."""
    if_it_launches: bool = False
    """Whether the config is to be kept for the key only once its launch has worked."""
    choice: Choice | None = None
    """Set if the config holds only for this call or its sizes, so that the launch cache must not learn it."""


_LEFT_TO_TRITON = _Decision(None)
DRIVERS: weakref.WeakSet[Driver] = weakref.WeakSet()


class Driver:
    """tunefork's side of one autotuner. It is made at the first launch, and is kept on the autotuner.

    The configs that were chosen stay in the autotuner's own `cache`.
    """

    def __init__(self, owner: Any, space: Space | None = None, settings: Mapping[str, Any] | None = None) -> None:
        self.owner, self.tuner = owner, KernelTuner(owner, space, settings or {})
        self.launch_cache = LaunchCache(owner, self.launch)
        self.plain = autotuner.is_plain(owner)
        """Whether tunefork can tune it at all."""
        self.off = False
        vars(owner).setdefault("nargs", None)  # As Triton leaves it after each call.
        self.choices: dict[tuple[Any, ...] | None, tuple[Any, Choice]] = {}
        """By key: the `triton.Config`, and how it was chosen."""
        self._by_size: dict[tuple[Key, Any], _Decision] = {}
        """Where each size needs a check of its own: by key and sizes."""
        self._variants = Variants()
        self._timings: dict[tuple[Any, ...], dict[Any, list[float]]] = {}
        DRIVERS.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """It travels to a worker inside a function that is being tuned. Its state is made again there."""
        return _Travelling, (
            self.tuner.space,
            {k: v for k, v in self.tuner.settings.items() if k != "handlers"},
            self.tuner.keyed,
        )

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any], how: dict[str, Any]) -> Any:
        """A launch that the launch cache does not know. `how` has the grid and `warmup`, if they were given."""
        if slices.wanted:
            self.tuner.give_slice()
        owner = self.owner
        named = self.tuner.named(args, kwargs)
        key, decision = None, _Decision(owner.configs[0])
        if self.has_choice and not self.off:
            key = autotuner.key_of(owner, named)
            decision = self._known(key, args, kwargs) or self._decide(key, args, kwargs, how)
        config, if_it_launches, choice = decision
        if self.off:
            return autotuner.STOCK_RUN(owner, *args, **kwargs, **how)
        if config is None:
            # Triton's procedure calls a subclass's `_bench`, and that one gets its times from tunefork.
            timed_here = self.plain and autotuner.has_own_procedure(owner)
            with self.tuner.lock, autotuner.as_stock(not timed_here), autotuner.while_choosing(owner, unseen()):
                return autotuner.STOCK_RUN(owner, *args, **kwargs, **how)
        interim = choice if choice is not None and choice.interim else None
        if interim is not None and self.tuner.before_interim():
            return self.launch(args, kwargs, how)
        owner.best_config = config
        if config.pre_hook is not None:
            with autotuner.called_with(owner, args):
                config.pre_hook({**named, **how, **config.all_kwargs()})
        values = config.all_kwargs()  # The hook may have changed them.
        derive = choice.derive if choice else self._deriver(key, config, args, kwargs)
        added = {**values, **derive(args, kwargs)} if derive else values
        if self.plain:
            self.tuner.await_binary(args, {**kwargs, **added})
        monitor = None if how.get("warmup") else self._monitor(key, config, choice)
        is_timed = (
            monitor is not None
            and monitor.is_due()
            and monitor.begin(args, kwargs, functools.partial(self._for_retuning, key, config, args, kwargs, how))
        )
        try:
            compiled = owner.fn.run(*args, **kwargs, **how, **added)
        except Exception:
            if interim is None or not self._give_up(key, interim, args, {**kwargs, **added}):
                raise
            return self.launch(args, kwargs, how)
        if monitor is not None and is_timed:
            monitor.end()
        if interim is not None or (monitor is not None and monitor.is_retuning):
            self._variants.note(key, compiled, args, kwargs)
        elif self.plain and not (choice is not None and choice.provisional):
            self.tuner.note_binary(compiled, args, {**kwargs, **added})
        if if_it_launches:
            owner.cache.setdefault(key, config)
        if self.plain and choice is None and not how.get("warmup"):
            self.launch_cache.remember((args, kwargs), key, config, self._extra(values, derive), compiled, monitor)
        return compiled

    def _monitor(self, key: Key | None, config: Any, choice: Choice | None) -> Monitor | None:
        """That of the config that is really launched, which the user may have put in the cache."""
        if choice is not None:
            return choice.monitor
        chosen, kept = self.choices.get(key, (None, None))
        return kept.monitor if kept is not None and chosen is config else None

    def _for_retuning(
        self, key: Any, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any], how: Mapping[str, Any]
    ) -> Call:
        """A call on whose data another winner may be found, to take the place of `config`."""
        on_winner = functools.partial(self._take_over, key, time.monotonic(), replaces=config)
        return attrs.evolve(self.tuner.describe(args, kwargs, how.get("grid")), on_winner=on_winner)

    def _known(self, key: Key, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Decision | None:
        if (config := self.owner.cache.get(key)) is None:
            return None
        chosen, choice = self.choices.get(key, (None, None))
        # A copy of an autotuner has the cache of the original, and none of its checks.
        if self.has_reference or (choice is not None and choice.per_size and chosen is config):
            decision = self._by_size.get((key, sizes_of((args, kwargs))))
        elif choice is not None and choice.interim and chosen is config:
            decision = _Decision(config, choice=choice)
        else:
            return _Decision(config)
        return None if decision is None or (decision.choice is not None and decision.choice.has_lapsed) else decision

    @property
    def has_reference(self) -> bool:
        """Whether its decorator gave a reference that configs are held to."""
        return self.tuner.settings.get("reference") is not None and self.tuner.settings.get("check") is not False

    def refuse_if_unchecked(self) -> None:
        """Raise for a kernel whose reference cannot be honoured."""
        if not self.plain and self.has_reference and self.tuner.is_strict:
            raise UsageError(f"{self._name} cannot be checked: tunefork does not know its inner decorators")

    @property
    def has_choice(self) -> bool:
        return self._searches_one or len(self.owner.configs) > 1

    @property
    def _searches_one(self) -> bool:
        """Whether even a lone config goes through a search, for its check."""
        tuner = self.tuner
        return tuner.space is not None or tuner.wider is not None or tuner.settings.get("reference") is not None

    def timing(self, config: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """For a subclass that compares configs itself: times by which it picks tunefork's winner, or None."""
        tuner, how = self.tuner, {name: kwargs.pop(name) for name in ("grid", "warmup") if name in kwargs}
        key = autotuner.key_of(self.owner, tuner.named(args, kwargs))
        with tuner.deciding(), boundary():
            if key not in self._timings:
                is_ours = self.plain and tuner.mode != "off" and not self._launches_its_own_way
                self._timings[key] = self._rank(tuner.describe(args, kwargs, how.get("grid"))) if is_ours else {}
        timings = self._timings[key]
        # A config that the subclass has made up is not among them, and is timed as Triton times it.
        return next((timings[each] for each in timings if each is config or vars(each) == vars(config)), None)

    def _rank(self, call: Call) -> dict[Any, list[float]]:
        """Times for all of a call's configs, or none if it is left to Triton."""
        tuner = self.tuner
        try:
            choice = tuner.pick(call)
        except Unrepeatable as error:
            warn_once(f"{self.owner.base_fn.__name__} is launched with its first config: {error}")
            choice = tuner.fallback(call)
        except TuneforkError as error:
            if tuner.must_raise(error):
                raise
            if not tuner.is_strict:
                return {}
            choice = tuner.untuned(call)
        return timings_for_subclass(tuner, call, choice)

    @property
    def _launches_its_own_way(self) -> bool:
        """Whether a launch has steps that a worker would leave out, and nothing asks for more than Triton does."""
        return autotuner.has_own_launch(self.owner) and not self._searches_one

    def _decide(self, key: Key, args: tuple[Any, ...], kwargs: dict[str, Any], how: dict[str, Any]) -> _Decision:
        """The config of a key that is not in the autotuner's cache."""
        owner, tuner = self.owner, self.tuner
        with tuner.deciding():
            if (known := self._known(key, args, kwargs)) is not None:  # Another thread has just decided it.
                return known
            if tuner.mode == "off" and tuner.space is None:
                self.off = True
                return _LEFT_TO_TRITON
            self.refuse_if_unchecked()
            if why_untunable(args, kwargs):  # Triton's own procedure would settle the key too.
                call = tuner.widest(tuner.describe(args, kwargs, how.get("grid")))
                if not self.plain:
                    return _Decision(tuner.to_triton(call, configs.first_of(call.space)))
                choice = tuner.unrunnable(call) if _has_data(args, kwargs) else tuner.guess(call)
                return _Decision(tuner.to_triton(call, choice.config), choice=choice)
            if autotuner.has_own_procedure(owner) and self.plain and tuner.space is None:
                return _LEFT_TO_TRITON
            if (not self.plain or self._launches_its_own_way) and self._triton_can_tune:
                return _LEFT_TO_TRITON
            with boundary():
                call = tuner.describe(args, kwargs, how.get("grid"))
                return self._decide_for(key, attrs.evolve(call, is_repeat=key in owner.cache), how)

    def _decide_for(self, key: Key, call: Call, how: dict[str, Any]) -> _Decision:
        """The config of a call on real tensors that is not left to Triton."""
        owner, tuner, started = self.owner, self.tuner, time.monotonic()
        if clash := sorted(call.kwargs.keys() & call.space.tunables.keys() - {*configs.OPTIONS}):
            raise UsageError(f"Conflicting meta-parameters: {', '.join(clash)} is also set by a config")
        first = tuner.to_triton(call, call.default or configs.first_of(call.space))
        if not self.plain:
            warn_once(f"{self._name} is launched with its first config: tunefork does not know its inner decorators")
            return _Decision(first, if_it_launches=True)
        if how.get("warmup"):  # Nothing is launched, so nothing can be learned.
            return _Decision(tuner.to_triton(call, tuner.guess(call).config))
        if call.space.size == 1 and not (self._searches_one or tuner.widen):
            if autotuner.TIMES_A_LONE_CONFIG:
                self._reset(call, first, how)
            return _Decision(owner.cache.setdefault(key, first))
        call = attrs.evolve(call, on_winner=functools.partial(self._take_over, key, time.monotonic()))
        try:
            choice = tuner.pick(call if tuner.searches else tuner.widest(call))
        except TuneforkError as error:
            if tuner.must_raise(error):
                raise
            if self._has_interim(key):  # It stays for good, or each call would search again.
                config, interim = self.choices[key]
                self.choices[key] = (config, attrs.evolve(interim, interim=False, holds_while=None, result=None))
            return self._after_failure(key, call, first, error, how)
        config = tuner.to_triton(call, choice.config)
        if not (choice.provisional or call.is_repeat):
            self._reset(call, config, how)
        return self._keep(key, call, _sizes(call), choice, started, is_new=not call.is_repeat)

    def _keep(self, key: Key, call: Call, sizes: Any, choice: Choice, started: float, is_new: bool) -> _Decision:
        """Keep a choice for the call's sizes if it holds only for those, and for the key unless that has its winner."""
        owner, config = self.owner, self.tuner.to_triton(call, choice.config)
        per_size = choice.per_size or self.has_reference
        decision = _Decision(config, choice=choice if choice.provisional or per_size or choice.interim else None)
        if choice.provisional:
            return decision
        if per_size:
            self._by_size[key, sizes] = decision
        if is_new or self._has_interim(key):
            owner.configs_timings, owner.bench_time = timings_of(self.tuner, call, choice), time.monotonic() - started
            self.choices[key], owner.cache[key] = (config, choice), config
            if not choice.interim:
                autotuner.announce(owner, key, choice.origin == "tuned")
        return decision

    def _has_interim(self, key: Key) -> bool:
        """Whether the key's config is one that stands in for a winner, and the user has not put in another."""
        config, choice = self.choices.get(key, (None, None))
        return choice is not None and choice.interim and self.owner.cache.get(key) is config

    def _take_over(
        self, key: Key, started: float, call: Call, choice: Choice, replaces: Any = None
    ) -> Callable[[], None]:
        """Hear of the end of a search in the background, which `replaces` an earlier winner or else an interim config.

        See `Call.on_winner`.
        """
        sizes, blank = _sizes(call), attrs.evolve(call, args=(), kwargs=dict.fromkeys(call.kwargs))
        if not choice.provisional:
            outlines = [attrs.evolve(call, args=a, kwargs=k, grid=(1,)) for a, k in self._variants.pop(key)]
            self.tuner.compile_for(outlines, choice.config)

        def change() -> None:
            with self.tuner.lock:
                for refuted in choice.refutes:
                    self._drop(refuted)
                if choice.provisional:
                    self._let_lapse(key)
                    self._by_size.pop((key, sizes), None)
                else:
                    is_new = replaces is not None and self.owner.cache.get(key) is replaces
                    self._keep(key, blank, sizes, choice, started, is_new)

        return change

    def _drop(self, refuted: Mapping[str, Any]) -> None:
        """Have each call that runs a config ask again, as other keys and sizes share a winner."""
        for at, decision in list(self._by_size.items()):
            if decision.choice is not None and decision.choice.config == refuted:
                del self._by_size[at]
        for key, (config, choice) in list(self.choices.items()):
            if choice.config == refuted and self.owner.cache.get(key) is config:
                self.owner.cache[key] = twin = copy.copy(config)  # The launch cache goes by identity.
                self.choices[key] = (twin, choice.lapsed())

    def _give_up(self, key: Any, interim: Choice, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
        """Whether an interim config has failed to compile or fit, so that the call is to try another.

        One that has a hook cannot be tried before its launch, and any may fail at other arguments under its key.
        """
        if interim.per_size or not autotuner.load_error(self.owner, args, kwargs):
            return False
        with self.tuner.lock:
            is_news = self.tuner.give_up(interim)
            return self._let_lapse(key) or is_news

    def _let_lapse(self, key: Key) -> bool:
        """Have the key's next call ask again, if it has an interim config. Returns whether that is news."""
        if not self._has_interim(key) or self.choices[key][1].has_lapsed:
            return False
        self.choices[key] = (self.choices[key][0], self.choices[key][1].lapsed())
        return True

    def _after_failure(self, key: Key, call: Call, first: Any, error: TuneforkError, how: dict[str, Any]) -> _Decision:
        """What to launch when every attempt at a search has failed."""
        if self._triton_can_tune and not isinstance(error, TuningError | Unrepeatable):
            warn_once(f"{self._name} is left to Triton's own autotuner: {error}")
            return _LEFT_TO_TRITON
        cause = f"it reaches memory that is not in its arguments: {error}" if strays(error) else error
        warn_once(f"{self._name} is launched with its first config: {cause}")
        if self.tuner.is_strict:  # Only its bits are sure to be the default's.
            choice = self.tuner.untuned(call)
            decision = _Decision(self.tuner.to_triton(call, choice.config), not call.is_repeat, choice)
            self._by_size[key, _sizes(call)] = decision
            return decision
        if isinstance(error, Unrepeatable) or strays(error):
            # The first that compiles and fits, as Triton would skip the others.
            first = self.tuner.to_triton(call, self.tuner.fallback(call).config)
            self._reset(call, first, how)
        return _Decision(first, if_it_launches=True)

    @property
    def _triton_can_tune(self) -> bool:
        """Whether Triton's own procedure may run: it needs a list of configs, and it times them at once."""
        tuner = self.tuner
        return tuner.searches and tuner.space is None and not tuner.is_strict and not is_capturing()

    @property
    def _name(self) -> str:
        return str(self.owner.base_fn.__name__)

    def _deriver(self, key: Any, config: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Extra | None:
        """What derives arguments for the config that is really launched, which the user may have put in the cache."""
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
        """Reset arguments as Triton does after tuning, so that a first call is the same with or without a store."""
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


def _sizes(call: Call) -> Any:
    return sizes_of((call.args, dict(call.kwargs)))


def _has_data(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a launch would reach real tensors, and not only fake ones."""
    return any(each.untyped_storage().device.type != "meta" for each in tensors_in((*args, *kwargs.values())))


class _Travelling:
    """What a `Driver` is pickled as. `driver_of` makes a new one from its parts."""

    owner = None

    def __init__(self, *parts: Any) -> None:
        self.parts = parts


def driver_of(owner: Any) -> Driver:
    """The driver of an autotuner, which is made if it has none of its own yet."""
    found = vars(owner).get("_tunefork")
    if found is None:
        found = vars(owner).setdefault("_tunefork", Driver(owner))
    elif found.owner is not owner:  # The autotuner is a copy.
        space, settings, keyed = found.parts if isinstance(found, _Travelling) else found.__reduce__()[1]
        found = owner._tunefork = Driver(owner, space, settings)
        found.tuner.keyed = keyed
    return found  # type: ignore[no-any-return]
