"""The tuner of a compiled kernel, less the two things that only its language knows: its key, and how to load it."""

from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from tunefork_kit.arguments.randomness import Randomness
from tunefork_kit.arguments.snapshot import Snapshot

from .._errors import Miss, TuneforkError, UsageError, warn_once
from .._model.config import Config
from .._model.problem import Problem
from .._model.space import Space
from .._online.call import Call, Choice
from .._online.tuner import Tuner
from .._plugins.selection import pick_adapter
from .._run.describe import parameters_of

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


class CompiledTuner(Tuner):
    """The tuner of one kernel under `autotune`. It takes the arguments of `Adapter.autotune`.

    It refuses Triton's own options, serves every mode, and falls back on a config that loads if a search fails.
    A subclass fills in `key_of` and `load`, and each call asks a `Choices` for its config:

        class MyTuner(kit.CompiledTuner):
            def key_of(self, args, kwargs, space):
                return {"n": len(args[0])}

            def load(self, args, kwargs, config):
                self.fn.compile(**config)

        def autotune(self, fn, configs, options, settings):  # In the adapter.
            choices = kit.Choices(MyTuner(fn, configs, options, settings))

            def launch(*args):
                choice = choices.for_call(len(args[0]), args, args, {})
                return fn(*args, **choice.with_derived(args, {}))

            return launch

    `tunefork prepare` also needs `Adapter.tuner` to lead from that function to its tuner.
    """

    tie_keeps_default = True

    def __init__(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        function = pick_adapter(fn).unwrap(fn)
        _refuse_unfit(options, [each.name for each in parameters_of(function)])
        self.fn, self.space = fn, configs if isinstance(configs, Space) else Space.of(configs)
        self.key: Sequence[str] | None = options["key"]
        """The names that the user gave as `key=`."""
        self._name, self._options = function.__name__, options

    # What a subclass fills in.

    @abstractmethod
    def key_of(self, args: Sequence[Any], kwargs: Mapping[str, Any], space: Space) -> Mapping[str, Any]:
        """`Call.key`, for a call that has this space. It must hold what `self.key` and `self.space.arguments` name."""

    @abstractmethod
    def load(self, args: Sequence[Any], kwargs: Mapping[str, Any], config: Config) -> None:
        """Make a config ready for this call, and launch nothing. Raise anything if it cannot be launched."""

    # What it gets.

    @property
    def recipe(self) -> tuple[Any, ...]:
        """The arguments that make it again, for a `__reduce__`. A copy has no handlers, and reads the store."""
        settings = {name: value for name, value in self.settings.items() if name != "handlers"}
        return self.fn, self.space, self._options, settings

    def default_in(self, space: Space) -> Config | None:
        """The user's `default`, unless the space depends on the call and leaves it out for this one."""
        if (default := self.settings.get("default")) is None:
            return None
        config = next(iter(Space.of([default])))
        return config if not self.space.arguments or config in space else None

    def describe(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], grid: Any = None) -> Call:
        space = self.space_for(self.space, self.fn, args, kwargs)
        key, default = self.key_of(args, kwargs, space), self.default_in(space)
        return Call(fn=self.fn, args=args, kwargs=kwargs, key=key, named=self.key or (), space=space, default=default)

    def own_settings(self) -> Mapping[str, Any]:
        return {"timer": "graph"} if self._options["use_cuda_graph"] else {}

    def usable(self, call: Call, choice: Choice) -> bool:
        try:
            self.load(call.args, call.kwargs, choice.with_derived(call.args, call.kwargs))
        except Miss:
            raise
        except Exception:  # That includes whatever the user's own code raises for this config.
            return False
        return True

    def after_failure(self, call: Call, error: TuneforkError) -> Choice | None:
        if not self.usable(call, choice := self.fallback(call)):
            return None
        warn_once(f"{self._name} runs untuned: {error}")
        return choice

    def drawing_apart(self) -> contextlib.AbstractContextManager[object]:
        return Randomness().apart()

    def detach(self, call: Call, problem: Problem) -> Callable[[], Call]:
        program = problem.adapter.program(problem)
        snapshot = Snapshot(problem, by_address=program.by_address, makes_pointers=program.makes_pointers)
        blank = attrs.evolve(call, args=(), kwargs={}, key={})

        def restore() -> Call:
            args, kwargs = snapshot.arguments()
            return attrs.evolve(blank, args=tuple(args), kwargs=kwargs, key=self.key_of(args, kwargs, blank.space))

        return restore


def _refuse_unfit(options: Mapping[str, Any], parameters: Sequence[str]) -> None:
    for name, advice in _FOR_TRITON.items():
        if options[name] is not None:
            raise UsageError(f"{name}= is for Triton kernels: {advice}")
    if callable(key := options["key"]):
        raise UsageError("the key of a kernel is a list of its arguments' names")
    if unknown := [name for name in key or () if name not in parameters]:
        raise UsageError(f"key names {unknown[0]!r}, but the parameters are {', '.join(parameters)}")
