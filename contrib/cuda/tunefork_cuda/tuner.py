"""Describes the calls of one autotuned kernel to tunefork, which decides their configs."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Config, Miss, Problem, Space, TuneforkError, kit

from .compiling.unit import dtype_name
from .kernel import CudaKernel
from .launching.arrays import is_array


class CudaTuner(kit.Tuner):
    """The tuner of one kernel under `autotune`. `key` is as the user gave it."""

    def __init__(
        self, kernel: CudaKernel, space: Space, key: Sequence[str] | None, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(settings)
        self._kernel, self._space, self._key = kernel, space, key

    def keyed(self, arguments: Mapping[str, Any]) -> list[str]:
        """The arguments whose values are in the key. The dtypes of all arrays are there too."""

        def is_keyed(name: str) -> bool:
            if name not in self._kernel.parameters or name in self._space.arguments:
                return True
            return isinstance(arguments[name], numbers.Integral) if self._key is None else name in self._key

        return list(filter(is_keyed, arguments))

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> kit.Call:
        kernel = self._kernel
        arguments = kernel.name_arguments(args, kwargs)
        kernel.refuse_unknown(arguments)
        kernel.refuse_missing([*arguments, *self._space.tunables])
        return kit.Call(
            fn=kernel,
            args=args,
            kwargs=kwargs,
            key=self._key_of(arguments),
            named=[*(self._key or ()), *(name for name in kwargs if name not in kernel.parameters)],
            space=self.space_for(self._space, kernel, args, kwargs),
            default=self.settings.get("default"),
        )

    def usable(self, call: kit.Call, choice: kit.Choice) -> bool:
        arguments = self._kernel.name_arguments(call.args, call.kwargs)
        try:
            config = completed(choice, call.args, call.kwargs)
            self._kernel.launcher(self._kernel.kinds_of(arguments), arguments, config).check(arguments)
        except Miss:
            raise
        except Exception:  # That includes whatever the user's grid raises for this config.
            return False
        return True

    def search(self, call: kit.Call) -> kit.Choice:
        try:
            return super().search(call)
        except TuneforkError as error:
            if self.must_raise(error):
                raise
            choice = self.untuned(call) if self.is_strict else self.guess(call)
            if not self.usable(call, choice):
                raise
            kit.warn_once(f"{self._kernel.name} runs untuned: {error}")
            return choice

    def drawing_apart(self) -> contextlib.AbstractContextManager[object]:
        return kit.Randomness().apart()

    def detach(self, call: kit.Call, problem: Problem) -> Callable[[], kit.Call]:
        snapshot, blank = kit.Snapshot(problem, by_address=True), attrs.evolve(call, args=(), kwargs={}, key={})

        def restore() -> kit.Call:
            args, kwargs = snapshot.arguments()
            key = self._key_of(self._kernel.name_arguments(args, kwargs))
            return attrs.evolve(blank, args=tuple(args), kwargs=kwargs, key=key)

        return restore

    def _key_of(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        dtypes = {f"{name}.dtype": dtype_name(value.dtype) for name, value in arguments.items() if is_array(value)}
        return {**{name: arguments[name] for name in self.keyed(arguments)}, **dtypes}


def completed(choice: kit.Choice, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Config:
    """The config with the constants that heuristics derive for this call."""
    return choice.config if choice.derive is None else Config({**choice.config, **choice.derive(args, kwargs)})
