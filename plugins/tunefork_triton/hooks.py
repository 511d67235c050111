"""The user's hooks and timer, as steps that a provider runs on its copies of the arguments."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import triton

from tunefork import Config, Problem
from tunefork.kit import Failure

from .configs import common_hook, to_triton
from .grids import Grid
from .internals import autotuner


class Hooks:
    """All the user's code that Triton would run around one problem's launches. The adapter makes it for one run."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._tuner = autotuner.outermost(problem.fn)
        listed = [*(problem.space if problem.space.explicit else ()), *filter(None, [problem.default])]
        self._hooks = {config: config.origin.pre_hook for config in listed if hasattr(config.origin, "pre_hook")}
        self._otherwise = common_hook(self._tuner.configs) if self._tuner else None
        self._tunables = {*problem.space.tunables, *(problem.default or ())}
        self._before_run = list(getattr(autotuner.layers(problem.fn)[-1], "pre_run_hooks", ()))
        self.grid = Grid(problem)

    def steps(self) -> dict[str, Any]:
        """Fields of a `Program`."""
        tuner = self._tuner
        sets_up = self._otherwise or any(self._hooks.values()) or self._before_run or self.grid.writes
        surrounds = tuner and any(autotuner.is_users(hook) for hook in (tuner.pre_hook, tuner.post_hook))
        return {
            "set_up": self._set_up if sets_up else None,
            "around": self._around if surrounds else None,
            "launch_leaves_device_idle": not self.grid.may_use_device,
            "user_timer": self._time_us,
            "clobbered": tuple(tuner.restore_value) if tuner else (),
            "zeroed": tuple(tuner.reset_to_zero) if tuner else (),
        }

    def of(self, config: Mapping[str, Any]) -> Any:
        """The `pre_hook` of a config, which may have derived arguments beside its tunables."""
        if not self._hooks:
            return self._otherwise
        return self._hooks.get(Config({k: v for k, v in config.items() if k in self._tunables}), self._otherwise)

    def _launch_kwargs(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {"grid": self.grid if self.grid.writes else self._problem.grid, "warmup": False, **kwargs}

    def _named(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named = dict(zip(self._problem.parameters, args, strict=False))
        return {**named, **self._launch_kwargs(kwargs), **to_triton(config, kwargs).all_kwargs()}

    def _set_up(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if (hook := self.of(config)) is not None:
            with autotuner.called_with(self._tuner, args) if self._tuner else contextlib.nullcontext():
                hook(self._named(config, args, kwargs))
        for hook in self._before_run:
            hook(*args, **kwargs, **config)
        if self.grid.writes:
            self.grid.evaluate(config, {**dict(zip(self._problem.parameters, args, strict=False)), **kwargs})

    @contextlib.contextmanager
    def _around(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[None]:
        tuner, named, error = self._tuner, self._named(config, args, kwargs), None
        tuner.pre_hook(named)
        try:
            yield
        except Exception as caught:
            # A worker reports only text. The hook gets the very exception, if it is one of compiling or loading.
            error = autotuner.load_error(tuner, args, {**kwargs, **config}) or caught
            raise
        finally:
            if autotuner.is_users(tuner.post_hook):
                tuner.post_hook(named, exception=error)

    def _time_us(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> float:
        fn, own = self._problem.fn, to_triton(config, kwargs, self.of(config))
        if self._tuner is not None and self._tuner is not fn:
            raise Failure("launch_error", "the timer user needs the autotuner to be the outermost decorator")
        others = {name: value for name, value in kwargs.items() if name not in config}
        tuner = self._tuner or triton.autotune([], key=[])(fn)
        if math.isinf(time_ms := autotuner.time_ms(tuner, own, args, self._launch_kwargs(others))):
            raise Failure("launch_error", "it does not compile, or does not fit the device")
        return 1000 * time_ms
