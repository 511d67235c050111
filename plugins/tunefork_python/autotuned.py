"""What `tunefork.autotune` makes of a Python function."""

import contextlib
import functools
import operator
import random
import sys
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import islice
from typing import Any, NoReturn

from tunefork import Config, Result, Space, TuneforkError, UsageError
from tunefork.kit import Call, Choice, Tuner, warn_once

from .keys import Keys

_FOR_KERNELS = ("pre_hook", "post_hook", "warmup", "rep", "do_bench")
# A pruner takes a list, so of a larger space it sees a fixed sample, and only that is searched.
_MAX_PRUNED = 10_000


class FunctionTuner(Tuner):
    def __init__(self, fn: Any, space: Space, options: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        super().__init__({**({"timer": "graph"} if options["use_cuda_graph"] else {}), **settings})
        self.fn, self._space, self._options = fn, space, options
        self.keys = Keys(fn, options["key"])

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call:
        space, default = self._pruned(args, kwargs), self.settings.get("default")
        if space is not self._space and default is not None and next(iter(Space.of([default]))) not in space:
            default = None
        key = self.keys.named(args, kwargs)
        return Call(fn=self.fn, args=args, kwargs=kwargs, key=key, named=self.keys.names, space=space, default=default)

    def search(self, call: Call) -> Choice:
        self.reset_to_zero(call)
        try:
            return self.search_with(call)
        except TuneforkError as error:
            if self.must_raise(error):
                raise
            warn_once(f"{getattr(self.fn, '__name__', 'a function')} runs untuned: {error}")
            return self.guess(call)

    def rehearse(self, call: Call) -> Choice:
        self.reset_to_zero(call)
        return self.search_with(call)

    def reset_to_zero(self, call: Call) -> None:
        named = self.keys.arguments(call.args, call.kwargs)
        for name in self._options["reset_to_zero"] or ():
            if (array := named.get(name)) is not None:
                array.zero_() if hasattr(array, "zero_") else array.fill(0)

    def _pruned(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Space:
        if not (rules := self._options["prune_configs_by"]):
            return self._space
        space, named = self._space, self.keys.arguments(args, {})
        configs = list(space if space.size <= _MAX_PRUNED else islice(space.sample(random.Random(0)), _MAX_PRUNED))
        if early := rules.get("early_config_prune"):
            configs = list(Space.of(early([each.origin or each for each in configs], named, **kwargs)))
        if model := rules.get("perf_model"):
            top = rules.get("top_k", 1.0)
            count = max(1, int(len(configs) * top)) if isinstance(top, float) else top
            configs = sorted(configs, key=lambda config: model(**named, **kwargs, **config))[:count]
        members = frozenset(configs)
        if space.explicit or space.size > _MAX_PRUNED or not all(config in space for config in members):
            return Space.of(configs)
        return space.where(lambda **values: Config(values) in members)


class Autotuned:
    """Call it as the function, less the tunables."""

    def __init__(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        if given := [name for name in _FOR_KERNELS if options[name] is not None]:
            raise UsageError(f"{given[0]}= is for Triton kernels: a function can do that work itself")
        functools.update_wrapper(self, fn, updated=())
        self.fn = fn
        self._recipe = (fn, configs, options, settings)
        self.tuner = FunctionTuner(fn, configs if isinstance(configs, Space) else Space.of(configs), options, settings)
        self._choices: dict[Hashable, Choice] = {}
        self.best_config: Config | None = None
        """That of the latest call."""

    @property
    def cache(self) -> Mapping[Hashable, Config]:
        return {key: choice.config for key, choice in self._choices.items()}

    @property
    def results(self) -> Mapping[Hashable, Result]:
        return {key: choice.result for key, choice in self._choices.items() if choice.result}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (choice := self._choices.get(self.tuner.keys.quick(args, kwargs))) is None:
            choice = untraced(self._decide)(args, kwargs)
        self.best_config = choice.config
        return self.fn(*args, **kwargs, **choice.config, **(choice.derive(args, kwargs) if choice.derive else {}))

    def _decide(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Choice:
        key, tuner = self.tuner.keys.quick(args, kwargs), self.tuner
        with tuner.lock:
            if key in self._choices:
                return self._choices[key]
            choice = tuner.pick(call := tuner.describe(args, kwargs))
            if not tuner.capturing(call):
                tuner.reset_to_zero(call)
            if not choice.provisional:
                self._choices[key] = choice
            return choice

    def __getitem__(self, grid: object) -> NoReturn:
        raise TypeError("this is a plain function, with no grid: put @triton.jit below @tunefork.autotune")

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function is pickled."""
        name = getattr(self, "__qualname__", "<unnamed>")
        with contextlib.suppress(AttributeError, KeyError):
            if operator.attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        return self.by_value()

    def by_value(self) -> tuple[Any, ...]:
        """It travels to a worker when a candidate calls it. The choices go along, and the handlers do not."""
        fn, configs, options, settings = self._recipe
        known = {key: Choice(each.config, "stored") for key, each in self._choices.items() if each.derive is None}
        settings = {name: value for name, value in settings.items() if name != "handlers"}
        return Autotuned, (fn, configs, options, settings), {"_choices": known}


def untraced(fn: Callable[..., Any]) -> Any:
    """torch.compile must not trace into the tuning."""
    return sys.modules["torch"].compiler.disable(fn) if "torch._dynamo" in sys.modules else fn
