"""Describes the calls of one autotuned kernel to tunefork, which decides their configs."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from tunefork import Config, Space, kit

from .compiling.unit import dtype_name
from .kernel import CudaKernel
from .launching.arrays import is_array


class CudaTuner(kit.CompiledTuner):
    """The tuner of one kernel under `autotune`."""

    fn: CudaKernel

    def keyed(self, arguments: Mapping[str, Any]) -> list[str]:
        """The arguments whose values are in the key. The dtypes of all arrays are there too."""

        def is_keyed(name: str) -> bool:
            if name not in self.fn.parameters or name in self.space.arguments:
                return True
            return isinstance(arguments[name], numbers.Integral) if self.key is None else name in self.key

        return list(filter(is_keyed, arguments))

    def key_of(self, args: Sequence[Any], kwargs: Mapping[str, Any], space: Space) -> dict[str, Any]:
        arguments = self.fn.name_arguments(args, kwargs)
        dtypes = {f"{name}.dtype": dtype_name(value.dtype) for name, value in arguments.items() if is_array(value)}
        return {**{name: arguments[name] for name in self.keyed(arguments)}, **dtypes}

    def load(self, args: Sequence[Any], kwargs: Mapping[str, Any], config: Config) -> None:
        arguments = self.fn.name_arguments(args, kwargs)
        self.fn.launcher(self.fn.kinds_of(arguments), arguments, config).check(arguments)

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> kit.Call:
        kernel = self.fn
        arguments = kernel.name_arguments(args, kwargs)
        kernel.refuse_unknown(arguments)
        kernel.refuse_missing([*arguments, *self.space.tunables])
        call, constants = super().describe(args, kwargs), [name for name in kwargs if name not in kernel.parameters]
        return attrs.evolve(call, named=[*call.named, *constants])
