"""What `tunefork.autotune` makes of a function under `@tilelang.jit`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import torch

from tunefork import Config, Result, UsageError

from ._internals.tracing import python_function
from .tuned_kernel import TunedKernel
from .tuner import TileTuner

# Dynamic sizes may take any number of values.
_MAX_SPELLINGS = 4096


class Autotuned:
    """Call it as the function, less the tunables. A lazy one gives a `TunedKernel`, and an eager one launches it."""

    def __init__(self, jit: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        self.tuner = TileTuner(jit, configs, options, settings)
        factory = self._factory = self.tuner.factory
        self.jit, self.__name__, self.__doc__ = jit, factory.name, python_function(jit).__doc__
        self.best_config: Config | None = None
        """That of the latest launch."""
        self._tunables = frozenset(self.tuner.space.tunables)
        self._by_spelling: dict[Hashable, TunedKernel] = {}
        """By a lazy function's arguments as they were given, or by an eager one's with its tensors' layouts."""
        self._kernels: dict[Hashable, TunedKernel] = {}
        """By what TileLang tells kernels apart by."""

    @property
    def results(self) -> Mapping[Hashable, Result]:
        """The `Result` behind each key that was tuned or stored."""
        kernels = list(self._kernels.items())
        return {(constants, key): result for constants, each in kernels for key, result in each.results().items()}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._factory.is_eager:
            return self._launch(args, kwargs)
        spelling = (args, *kwargs.items())
        if (kernel := self._by_spelling.get(spelling)) is None:
            constants = self._factory.own_signature.bind_partial(*args, **kwargs).arguments
            if self._is_configured(constants):
                return self.jit(*args, **kwargs)
            kernel = self._by_spelling[spelling] = self._kernel_for([], constants)
        return kernel

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as in a worker that runs a function which launches it, finds its winners in the store."""
        return Autotuned, self.tuner.recipe

    def _launch(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        values, constants = self._factory.split(args, kwargs)
        spelling = (*constants.items(), *map(_layout, values))
        if (kernel := self._by_spelling.get(spelling)) is None:
            if self._is_configured(constants):
                return self.jit(*args, **kwargs)
            if len(self._by_spelling) >= _MAX_SPELLINGS:
                self._by_spelling.clear()
            kernel = self._by_spelling[spelling] = self._kernel_for(values, constants)
        return kernel.launch(values, (args, kwargs))

    def _is_configured(self, constants: Mapping[str, Any]) -> bool:
        """Whether the call gives every tunable, and so asks for no tuning."""
        given = self._tunables & constants.keys()
        if given and given != self._tunables:
            raise UsageError(f"{self.__name__} got the tunable {min(given)}: give all of its tunables, or none")
        return bool(given)

    def _kernel_for(self, values: list[Any], constants: Mapping[str, Any]) -> TunedKernel:
        factory = self._factory
        defaults = {name: each.default for name, each in factory.constants.items() if name not in self._tunables}
        sizes = self.tuner.fixed_sizes(values, constants)
        key = tuple({**defaults, **constants, **sizes}.items())
        if key not in self._kernels:
            self._kernels.setdefault(key, TunedKernel(self.tuner, constants, values, self._note))
        return self._kernels[key]

    def _note(self, config: Config) -> None:
        self.best_config = config


def _layout(value: Any) -> Hashable:
    return (value.shape, value.stride()) if isinstance(value, torch.Tensor) else value is None
