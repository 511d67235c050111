"""What an autotuned factory gives in place of a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import attrs
import torch

from tunefork import Config, Result, kit

from . import building
from .tuner import TileTuner, completed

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
        self._choices: dict[Hashable, kit.Choice] = {}
        self._by_size: dict[Hashable, kit.Choice] = {}
        """By key and sizes, where each size needs a check of its own."""
        self._kernels: dict[Config, tuple[Config, Any]] = {}
        """By the config that was chosen: the one that runs, and its `tilelang.JITKernel`."""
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
        return {key: choice.result for key, choice in self._choices.items() if choice.result and not choice.interim}

    def launch(self, values: Sequence[Any], call: Arguments) -> Any:
        """`call` has the same values, spelled as the tuner takes them."""
        tuner = self._tuner
        if kit.slices.wanted:
            tuner.give_slice()
        key: Hashable = ()
        if tuner.keyed:
            named = tuner.factory.named(*call)
            key = tuple([_keyed(named.get(name)) for name in tuner.keyed])
        choice = self._settled(key, values)
        if choice is None or choice.interim:
            choice = self._decide(key, values, call)
        chosen = completed(choice, *call)
        self.config, self._latest = config, kernel = self._kernels.get(chosen) or self._load(chosen, values)
        self._on_use(config)
        return kernel(*values)

    def _load(self, config: Config, values: Sequence[Any]) -> tuple[Config, Any]:
        factory, (first, written) = self._tuner.factory, self._written
        if self._has_changed(values):
            kit.warn_once(f"{factory.name} runs untuned: what it reads has changed since it was called for this kernel")
            loaded = first, building.build(factory, written, values)
        else:
            loaded = config, building.build(factory, factory.trace(values, {**self._constants, **config}), values)
        self._kernels[config] = loaded
        return loaded

    def _has_changed(self, values: Sequence[Any]) -> bool:
        first, written = self._written
        try:
            return self._tuner.factory.trace(values, {**self._constants, **first}).digest != written.digest
        except Exception:
            return True

    def _settled(self, key: Hashable, values: Sequence[Any]) -> kit.Choice | None:
        choice = self._choices.get(key)
        if choice is not None and choice.per_size:
            choice = self._by_size.get((key, _sizes(values)))
        return None if choice is None or choice.has_lapsed else choice

    def _decide(self, key: Hashable, values: Sequence[Any], call: Arguments) -> kit.Choice:
        tuner = self._tuner
        while True:
            with tuner.lock:
                choice = self._settled(key, values) or self._pick(key, values, call)
            if not (choice.interim and tuner.before_interim()):
                return choice

    def _pick(self, key: Hashable, values: Sequence[Any], call: Arguments) -> kit.Choice:
        tuner = self._tuner
        if self._has_changed(values):  # A search would be of other code.
            choice = kit.Choice(self._written[0], "heuristic")
        else:
            with tuner.deciding():
                described, on_winner = tuner.describe(*call), functools.partial(self._take_over, key)
                choice = tuner.pick(attrs.evolve(described, is_repeat=key in self._choices, on_winner=on_winner))
        if not choice.provisional:
            self._keep(key, _sizes(values), choice)
        return choice

    def _keep(self, key: Hashable, sizes: Hashable, choice: kit.Choice) -> None:
        if choice.per_size:
            self._by_size[key, sizes] = choice
        earlier = self._choices.get(key)
        if earlier is None or earlier.interim or not choice.per_size:
            self._choices[key] = choice

    def _take_over(self, key: Hashable, call: kit.Call, choice: kit.Choice) -> Callable[[], None]:
        """Hear of the end of a search in the background. See `kit.Call.on_winner`."""
        sizes = _sizes(self._tuner.factory.split(call.args, call.kwargs)[0])

        def change() -> None:
            with self._tuner.lock:
                if not choice.provisional:
                    self._keep(key, sizes, choice)
                elif self._choices[key].interim:
                    self._choices[key] = self._choices[key].lapsed()
                    self._by_size.pop((key, sizes), None)

        return change


def _keyed(value: Any) -> Hashable:
    return (value.shape, value.stride()) if isinstance(value, torch.Tensor) else value


def _sizes(values: Sequence[Any]) -> Hashable:
    """A kernel's dtypes are fixed, so this tells apart all that `kit.sizes_of` does, in a fraction of the time."""
    return tuple([_keyed(each) if isinstance(each, torch.Tensor) else kit.sizes_of(each) for each in values])
