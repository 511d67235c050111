"""What `tunefork.autotune` makes of a `CudaKernel`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import attrs

from tunefork import Config, Result, Space, UsageError, kit

from .kernel import CudaKernel
from .launching.arrays import is_array, layout_of
from .tuner import CudaTuner, completed

_ON_COPIES = "trials run on copies of the arguments"
_FOR_TRITON = {
    "prune_configs_by": "narrow the space with Space.where",
    "reset_to_zero": _ON_COPIES,
    "restore_value": _ON_COPIES,
    "pre_hook": "tune a function that does that work and launches the kernel",
    "post_hook": _ON_COPIES,
    "warmup": "give timer=",
    "rep": "give timer=",
    "do_bench": "give timer=",
}


class Autotuned:
    """Call it as the kernel, less the tunables. The first call with each key decides its config."""

    def __init__(
        self, kernel: CudaKernel, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> None:
        for name, advice in _FOR_TRITON.items():
            if options[name] is not None:
                raise UsageError(f"{name}= is not for CUDA C++ kernels: {advice}")
        space, key = configs if isinstance(configs, Space) else Space.of(configs), options["key"]
        if callable(key):
            raise UsageError("the key of a CUDA C++ kernel is a list of its arguments' names")
        if unknown := [name for name in key or () if name not in kernel.parameters]:
            raise UsageError(f"key names {unknown[0]!r}, but the parameters are {', '.join(kernel.parameters)}")
        kernel.refuse_unknown(space.tunables)
        self.kernel, self.__name__ = kernel, kernel.__name__
        self.best_config: Config | None = None
        """That of the latest call."""
        timer = {"timer": "graph"} if options["use_cuda_graph"] else {}
        self.tuner = CudaTuner(kernel, space, key, {**timer, **settings})
        self._recipe = (kernel, space, options, {name: settings[name] for name in settings.keys() - {"handlers"}})
        self._keyed: dict[Hashable, list[tuple[str, bool]]] = {}
        """By the arguments' kinds: the names of those in the key, each with whether it is an array."""
        self._choices: dict[Hashable, kit.Choice] = {}
        self._by_size: dict[Hashable, kit.Choice] = {}
        """By key and sizes, where each size needs a check of its own."""

    @property
    def results(self) -> Mapping[Hashable, Result]:
        """The `Result` behind each key that was tuned or stored."""
        return {key: choice.result for key, choice in self._choices.items() if choice.result and not choice.interim}

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if kit.slices.wanted:
            self.tuner.give_slice()
        kernel = self.kernel
        arguments = kernel.name_arguments(args, kwargs)
        kinds = kernel.kinds_of(arguments)
        if (keyed := self._keyed.get(kinds)) is None:
            keyed = self._keyed[kinds] = [(name, is_array(arguments[name])) for name in self.tuner.keyed(arguments)]
        key = (kinds, *[layout_of(arguments[name]) if by_layout else arguments[name] for name, by_layout in keyed])
        choice = self._settled(key, arguments)
        if choice is None or choice.interim:
            choice = self._decide(key, arguments, args, kwargs)
        self.best_config = choice.config
        kernel.launcher(kinds, arguments, completed(choice, args, kwargs))(arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as in a worker that runs a function which launches it, finds its winners in the store."""
        return Autotuned, self._recipe

    def _settled(self, key: Hashable, arguments: Mapping[str, Any]) -> kit.Choice | None:
        choice = self._choices.get(key)
        if choice is not None and choice.per_size:
            choice = self._by_size.get((key, _sizes(arguments)))
        return None if choice is None or choice.has_lapsed else choice

    def _decide(
        self, key: Hashable, arguments: Mapping[str, Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> kit.Choice:
        tuner = self.tuner
        while True:
            with tuner.lock:
                choice = self._settled(key, arguments) or self._pick(key, args, kwargs)
            if not (choice.interim and tuner.before_interim()):
                return choice

    def _pick(self, key: Hashable, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> kit.Choice:
        with self.tuner.deciding():
            call = self.tuner.describe(args, kwargs)
            on_winner = functools.partial(self._take_over, key)
            choice = self.tuner.pick(attrs.evolve(call, is_repeat=key in self._choices, on_winner=on_winner))
        if not choice.provisional:
            self._keep(key, _sizes(self.kernel.name_arguments(args, kwargs)), choice)
        return choice

    def _keep(self, key: Hashable, sizes: Hashable, choice: kit.Choice) -> None:
        if choice.per_size:
            self._by_size[key, sizes] = choice
        earlier = self._choices.get(key)
        if earlier is None or earlier.interim or not choice.per_size:
            self._choices[key] = choice

    def _take_over(self, key: Hashable, call: kit.Call, choice: kit.Choice) -> Callable[[], None]:
        """Hear of the end of a search in the background. See `kit.Call.on_winner`."""
        sizes = _sizes(self.kernel.name_arguments(call.args, call.kwargs))

        def change() -> None:
            with self.tuner.lock:
                if not choice.provisional:
                    self._keep(key, sizes, choice)
                elif self._choices[key].interim:
                    self._choices[key] = self._choices[key].lapsed()
                    self._by_size.pop((key, sizes), None)

        return change


def _sizes(arguments: Mapping[str, Any]) -> Hashable:
    """Among calls of the same kinds, it tells apart all that `kit.sizes_of` does, in a fraction of the time."""
    return tuple([layout_of(value) if is_array(value) else kit.sizes_of(value) for value in arguments.values()])
