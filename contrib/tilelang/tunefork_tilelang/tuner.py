"""Describes the calls of one autotuned factory to tunefork, which decides their configs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import attrs
import torch

from tunefork import Config, Space, UsageError, kit

from . import building
from ._internals.tracing import Sizer
from .factory import Factory, first_accepted


class TileTuner(kit.CompiledTuner):
    """The tuner of one function under `@tilelang.jit` and `autotune`. Its calls are spelled as `Factory` says."""

    def __init__(self, jit: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        factory = self.factory = Factory(jit)
        super().__init__(jit, configs, options, settings)
        if not factory.is_eager and (later := [name for name in self.space.arguments if name not in factory.constants]):
            raise UsageError(f"the space names {later[0]!r}, which {factory.name} itself does not get")
        factory.refuse_unfit(factory.constants, self.space.tunables)
        named = dict.fromkeys([*(self.key or ()), *self.space.arguments])
        self.keyed = [name for name in named if name not in factory.constants]
        """The kernel's values that are in the key. All constants are there too, and the dtypes of all tensors."""
        self._sizer = Sizer(jit)

    def key_of(self, args: Sequence[Any], kwargs: Mapping[str, Any], space: Space) -> dict[str, Any]:
        factory = self.factory
        named, (values, given) = factory.named(args, kwargs), factory.split(args, kwargs)
        defaults = {name: each.default for name, each in factory.constants.items() if name not in space.tunables}
        key = {**defaults, **given, **self.fixed_sizes(values, given), **{name: named.get(name) for name in self.keyed}}
        tensors = {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}
        return {**key, **{f"{name}.dtype": str(each.dtype).removeprefix("torch.") for name, each in tensors.items()}}

    def load(self, args: Sequence[Any], kwargs: Mapping[str, Any], config: Config) -> None:
        values, constants = self.factory.split(args, kwargs)
        building.build(self.factory, self.factory.trace(values, {**constants, **config}), values)

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> kit.Call:
        return attrs.evolve(super().describe(args, kwargs), named=[*self.keyed, *self.factory.constants])

    def possible(self, values: Sequence[Any], constants: Mapping[str, Any]) -> Iterable[Config]:
        """The configs for a kernel that may not have met its values yet, with the default first."""
        factory, space = self.factory, self.space
        if factory.is_eager:
            space = self.space_for(space, factory.jit, (), factory.arguments(values, constants))
        else:
            space = self.space_for(space, factory.jit, (), constants)
        factory.refuse_unfit(constants, space.tunables)
        default = self.default_in(space)
        return space if default is None else chain([default], space)

    def fixed_sizes(self, values: Sequence[Any], constants: Mapping[str, Any]) -> dict[str, int]:
        """The sizes that an eager function takes from its tensors and compiles in, by their names in `T.const`."""
        if not self.factory.is_eager:
            return {}
        return first_accepted(
            self.possible(values, constants),
            lambda config: self._sizer.sizes(self.factory.arguments(values, {**constants, **config})),
        )[1]

    def compile_effort(self, call: kit.Call, choice: kit.Choice) -> float:
        values, constants = self.factory.split(call.args, call.kwargs)
        with contextlib.suppress(Exception):
            trace = self.factory.trace(values, {**constants, **choice.with_derived(call.args, call.kwargs)})
            return 0.0 if building.is_compiled(self.factory, trace, values) else 1.0
        return 1.0
