"""What an autotuned factory gives in place of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from tunefork import Config, Result, kit

from . import building
from .tuner import TileTuner

Arguments = tuple[tuple[Any, ...], Mapping[str, Any]]


class TunedKernel:
    """Stands for the one kernel that TileLang would make for some constants. Its first launch decides the config.

    TileLang traces a factory when it is called, and this does so later. So it traces one config at once, by which it
    can tell if the factory has come to see other globals. `values` are those of an eager function's first call.
    """

    def __init__(
        self, tuner: TileTuner, constants: Mapping[str, Any], values: Sequence[Any], on_use: Callable[[Config], None]
    ) -> None:
        self._latest: Any = None
        self._tuner, self._constants, self._on_use = tuner, constants, on_use
        self._written = tuner.factory.first_trace(values, constants, tuner.possible(values, constants))
        self._choices = kit.Choices(tuner, size_of=_size_of, instead=self._written_if_changed)
        self._kernels: dict[Config, tuple[Config, Any]] = {}
        """By the chosen config with its derived constants: the config that runs, and its `tilelang.JITKernel`."""
        self.config: Config | None = None
        """That of the latest launch."""

    def __call__(self, /, *values: Any) -> Any:
        return self.launch(values, (values, self._constants))

    def __getattr__(self, name: str) -> Any:
        """Those of the `tilelang.JITKernel` that was last launched, such as `get_kernel_source`."""
        if name.startswith("_"):
            raise AttributeError(name)
        if self._latest is None:
            raise AttributeError(f"this kernel has no {name} yet: its first launch decides its config")
        return getattr(self._latest, name)

    def results(self) -> dict[Hashable, Result]:
        return self._choices.results

    def launch(self, values: Sequence[Any], call: Arguments) -> Any:
        """`call` has the same values, spelled as the tuner takes them."""
        tuner, (args, kwargs) = self._tuner, call
        key: Hashable = ()
        if tuner.keyed:
            named = tuner.factory.named(args, kwargs)
            key = tuple([_keyed(named.get(name)) for name in tuner.keyed])
        choice = self._choices.for_call(key, values, args, kwargs)
        whole = choice.with_derived(args, kwargs)
        self.config, self._latest = config, kernel = self._kernels.get(whole) or self._load(choice, whole, values)
        self._on_use(config)
        return kernel(*values)

    def _load(self, choice: kit.Choice, whole: Config, values: Sequence[Any]) -> tuple[Config, Any]:
        factory, (first, written) = self._tuner.factory, self._written
        if self._has_changed(values):
            kit.warn_once(f"{factory.name} runs untuned: what it reads has changed since it was called for this kernel")
            loaded = first, building.build(factory, written, values)
        else:
            loaded = choice.config, building.build(factory, factory.trace(values, {**self._constants, **whole}), values)
        self._kernels[whole] = loaded
        return loaded

    def _has_changed(self, values: Sequence[Any]) -> bool:
        first, written = self._written
        try:
            return self._tuner.factory.trace(values, {**self._constants, **first}).digest != written.digest
        except Exception:
            return True

    def _written_if_changed(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> kit.Choice | None:
        """Once the factory sees other globals, a search would be of other code."""
        values, _ = self._tuner.factory.split(args, kwargs)
        return kit.Choice(self._written[0], "heuristic") if self._has_changed(values) else None


def _keyed(value: Any) -> Hashable:
    return (value.shape, value.stride()) if isinstance(value, torch.Tensor) else value


def _size_of(value: Any) -> Hashable:
    """A kernel's dtypes are fixed, so this tells apart all that `kit.sizes_of` does, in a fraction of the time."""
    return (value.shape, value.stride()) if isinstance(value, torch.Tensor) else kit.sizes_of(value)
