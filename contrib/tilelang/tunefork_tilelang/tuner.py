"""Describes the calls of one autotuned factory to tunefork, which decides their configs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import attrs
import torch

from tunefork import Config, Miss, Problem, Space, TuneforkError, kit

from . import building
from ._internals.tracing import Sizer
from .factory import Factory, first_accepted


class TileTuner(kit.Tuner):
    """The tuner of one factory under `autotune`. Its calls are spelled as `Factory` says, and `key` is the user's."""

    def __init__(self, factory: Factory, space: Space, key: Sequence[str], settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.factory, self.space = factory, space
        self.keyed = [name for name in dict.fromkeys([*key, *space.arguments]) if name not in factory.constants]
        """The kernel's values that are in the key. All constants are there too, and the dtypes of all tensors."""
        self._sizer = Sizer(factory.jit)

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> kit.Call:
        jit = self.factory.jit
        space = self.space_for(self.space, jit, args, kwargs)
        return kit.Call(
            fn=jit,
            args=args,
            kwargs=kwargs,
            key=self._key_of(args, kwargs, space),
            named=[*self.keyed, *self.factory.constants],
            space=space,
            default=self.settings.get("default"),
        )

    def possible(self, values: Sequence[Any], constants: Mapping[str, Any]) -> Iterable[Config]:
        """The configs for a kernel that may not have met its values yet, with the default first."""
        factory, space = self.factory, self.space
        if factory.is_eager:
            space = self.space_for(space, factory.jit, (), factory.arguments(values, constants))
        else:
            space = self.space_for(space, factory.jit, (), constants)
        factory.refuse_unfit(constants, space.tunables)
        default = self.settings.get("default")
        return chain([Config(default)] if isinstance(default, Mapping) else [], space)

    def fixed_sizes(self, values: Sequence[Any], constants: Mapping[str, Any]) -> dict[str, int]:
        """The sizes that an eager function takes from its tensors and compiles in, by their names in `T.const`."""
        if not self.factory.is_eager:
            return {}
        return first_accepted(
            self.possible(values, constants),
            lambda config: self._sizer.sizes(self.factory.arguments(values, {**constants, **config})),
        )[1]

    def usable(self, call: kit.Call, choice: kit.Choice) -> bool:
        values, constants = self.factory.split(call.args, call.kwargs)
        try:
            trace = self.factory.trace(values, {**constants, **completed(choice, call.args, call.kwargs)})
            building.build(self.factory, trace, values)
        except Miss:
            raise
        except Exception:  # That includes whatever the factory raises for this config.
            return False
        return True

    def compile_effort(self, call: kit.Call, choice: kit.Choice) -> float:
        values, constants = self.factory.split(call.args, call.kwargs)
        with contextlib.suppress(Exception):
            trace = self.factory.trace(values, {**constants, **completed(choice, call.args, call.kwargs)})
            return 0.0 if building.is_compiled(self.factory, trace, values) else 1.0
        return 1.0

    def search(self, call: kit.Call) -> kit.Choice:
        try:
            return super().search(call)
        except TuneforkError as error:
            if self.must_raise(error):
                raise
            choice = self.untuned(call) if self.is_strict else self.guess(call)
            if not self.usable(call, choice):
                raise
            kit.warn_once(f"{self.factory.name} runs untuned: {error}")
            return choice

    def drawing_apart(self) -> contextlib.AbstractContextManager[object]:
        return kit.Randomness().apart()

    def detach(self, call: kit.Call, problem: Problem) -> Callable[[], kit.Call]:
        makes_pointers = problem.adapter.program(problem).makes_pointers
        snapshot = kit.Snapshot(problem, by_address=True, makes_pointers=makes_pointers)
        blank = attrs.evolve(call, args=(), kwargs={}, key={})

        def restore() -> kit.Call:
            args, kwargs = snapshot.arguments()
            return attrs.evolve(blank, args=tuple(args), kwargs=kwargs, key=self._key_of(args, kwargs, blank.space))

        return restore

    def _key_of(self, args: Sequence[Any], kwargs: Mapping[str, Any], space: Space) -> dict[str, Any]:
        factory = self.factory
        named, (values, given) = factory.named(args, kwargs), factory.split(args, kwargs)
        defaults = {name: each.default for name, each in factory.constants.items() if name not in space.tunables}
        key = {**defaults, **given, **self.fixed_sizes(values, given), **{name: named.get(name) for name in self.keyed}}
        tensors = {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}
        return {**key, **{f"{name}.dtype": str(each.dtype).removeprefix("torch.") for name, each in tensors.items()}}


def completed(choice: kit.Choice, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
    """The config with the constants that heuristics derive for this call."""
    return choice.config if choice.derive is None else Config({**choice.config, **choice.derive(args, kwargs)})
