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

from tunefork import Config, Space, TuneforkError, UsageError
from tunefork.kit import Call, Choice, warn_once

from .internals import dynamo
from .keys import Keys
from .recursion import name_of
from .self_tuning import CallTuner, SelfTuning

_FOR_KERNELS = ("pre_hook", "post_hook", "warmup", "rep", "do_bench")
_COPIED = ("fn", "__wrapped__", "__module__", "__name__", "__qualname__", "__doc__")
# A pruner takes a list, so of a larger space it sees a fixed sample, and only that is searched.
_MAX_PRUNED = 10_000


class FunctionTuner(CallTuner):
    """Describes the calls of one function under `autotune`, with Triton's meaning of its options."""

    tie_keeps_default = True

    def __init__(self, fn: Any, space: Space, options: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.fn, self._space, self._options = fn, space, options
        self.keys, self.name = Keys(fn, options["key"], also=space.arguments), name_of(fn)

    def own_settings(self) -> Mapping[str, Any]:
        return {"timer": "graph"} if self._options["use_cuda_graph"] else {}

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call:
        space, default = self._pruned(args, kwargs), self.settings.get("default")
        if space is not self._space and default is not None and next(iter(Space.of([default]))) not in space:
            default = None
        key = self.keys.named(args, kwargs)
        return Call(fn=self.fn, args=args, kwargs=kwargs, key=key, named=self.keys.names, space=space, default=default)

    def describe_blindly(self) -> Call:
        if self._space.arguments:
            raise UsageError(f"the space needs {', '.join(self._space.arguments)}, which this traced call cannot show")
        return Call(fn=self.fn, args=(), kwargs={}, key={}, space=self._space, default=self.settings.get("default"))

    def guard(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if (space := self._pruned(args, kwargs, by_speed=False)) is not self._space:
            _listed(space)

    def after_failure(self, call: Call, error: TuneforkError) -> Choice:
        warn_once(f"{getattr(self.fn, '__name__', 'a function')} runs untuned: {error}")
        return self.fallback(call)

    def reset_to_zero(self, call: Call) -> None:
        named = self.keys.arguments(call.args, call.kwargs)
        for name in () if call.is_repeat else self._options["reset_to_zero"] or ():
            if (array := named.get(name)) is not None:
                array.zero_() if hasattr(array, "zero_") else operator.setitem(array, ..., 0)

    def _pruned(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, by_speed: bool = True) -> Space:
        space = self.space_for(self._space, self.fn, args, kwargs)
        if not (rules := self._options["prune_configs_by"]):
            return space
        configs, named = _listed(space), self.keys.arguments(args, {})
        if early := rules.get("early_config_prune"):
            configs = list(Space.of(early([each.origin or each for each in configs], named, **kwargs)))
        if by_speed and (model := rules.get("perf_model")):
            top = rules.get("top_k", 1.0)
            count = max(1, int(len(configs) * top)) if isinstance(top, float) else top
            configs = sorted(configs, key=lambda config: model(**named, **kwargs, **config))[:count]
        members = frozenset(configs)
        if space.explicit or space.size > _MAX_PRUNED or not all(config in space for config in members):
            return Space.of(configs)
        return space.where(lambda **values: Config(values) in members)


def _listed(space: Space) -> list[Config]:
    return list(space if space.size <= _MAX_PRUNED else islice(space.sample(random.Random(0)), _MAX_PRUNED))


class Autotuned(SelfTuning):
    """Call it as the function, less the tunables."""

    def __init__(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        if given := [name for name in _FOR_KERNELS if options[name] is not None]:
            raise UsageError(f"{given[0]}= is for Triton kernels: a function can do that work itself")
        functools.update_wrapper(self, fn, updated=())
        self.fn = fn
        self.best_config: Config | None = None
        """That of the latest call."""
        super().__init__((fn, configs, options), settings)

    @property
    def cache(self) -> Mapping[Hashable, Config]:
        return {key: choice.config for key, choice in self._choices.items()}

    def _make_tuner(self) -> FunctionTuner:
        fn, configs, options = self._recipe
        return FunctionTuner(fn, configs if isinstance(configs, Space) else Space.of(configs), options, self._settings)

    def _bind(self, values: Mapping[str, Any]) -> tuple[Callable[..., Any], Mapping[str, Any]]:
        return self.fn, values

    def _announce(self, config: Config) -> None:
        self.best_config = config

    def __getitem__(self, grid: object) -> NoReturn:
        raise TypeError("this is a plain function, with no grid: put @triton.jit below @tunefork.autotune")

    def __get__(self, instance: object, owner: object = None) -> Any:
        if instance is None:
            return self
        # Dynamo cannot make a method object.
        return functools.partial(self.__call__, instance) if dynamo.is_tracing() else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function is pickled."""
        name = getattr(self, "__qualname__", "<unnamed>")
        with contextlib.suppress(AttributeError, KeyError):
            if operator.attrgetter(name)(sys.modules[self.__module__]) is self:
                return name
        return self.by_value()

    def by_value(self) -> tuple[Any, ...]:
        """It travels to a worker when a candidate calls it."""
        return self._copy({name: vars(self)[name] for name in _COPIED if name in vars(self)} | {"best_config": None})
