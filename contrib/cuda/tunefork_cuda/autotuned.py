"""What `tunefork.autotune` makes of a `CudaKernel`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from tunefork import Config, Result, kit

from .kernel import CudaKernel
from .launching.arrays import is_array, layout_of
from .tuner import CudaTuner


class Autotuned:
    """Call it as the kernel, less the tunables. The first call with each key decides its config."""

    def __init__(
        self, kernel: CudaKernel, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> None:
        self.tuner = CudaTuner(kernel, configs, options, settings)
        kernel.refuse_unknown(self.tuner.space.tunables)
        self.kernel, self.__name__ = kernel, kernel.__name__
        self.best_config: Config | None = None
        """That of the latest call."""
        self._keyed: dict[Hashable, list[tuple[str, bool]]] = {}
        """By the arguments' kinds: the names of those in the key, each with whether it is an array."""
        self._choices = kit.Choices(self.tuner, size_of=_size_of)

    @property
    def results(self) -> Mapping[Hashable, Result]:
        """The `Result` behind each key that was tuned or stored."""
        return self._choices.results

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        kernel = self.kernel
        arguments = kernel.name_arguments(args, kwargs)
        kinds = kernel.kinds_of(arguments)
        if (keyed := self._keyed.get(kinds)) is None:
            keyed = self._keyed[kinds] = [(name, is_array(arguments[name])) for name in self.tuner.keyed(arguments)]
        key = (kinds, *[layout_of(arguments[name]) if by_layout else arguments[name] for name, by_layout in keyed])
        choice = self._choices.for_call(key, arguments.values(), args, kwargs)
        self.best_config = choice.config
        kernel.launcher(kinds, arguments, choice.with_derived(args, kwargs))(arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as in a worker that runs a function which launches it, finds its winners in the store."""
        return Autotuned, self.tuner.recipe


def _size_of(value: Any) -> Hashable:
    """Among values of one kind, it tells apart all that `kit.sizes_of` does, in a fraction of the time."""
    return layout_of(value) if is_array(value) else kit.sizes_of(value)
