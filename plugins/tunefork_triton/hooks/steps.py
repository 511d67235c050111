"""The user's hooks and timer, as steps that a provider runs on its copies of the arguments."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import triton

from tunefork import Config, Problem
from tunefork.kit import Failure, Unrepeatable, find_addresses

from ..closures import is_closed
from ..configs import common_hook, to_triton
from ..internals import autotuner, jit
from ..sources import makes_pointers
from .grids import Grid, assign, each_once, named_tensors, same_bytes
from .skipped_writes import Keep, LostWrite, Tensors, repeating, writes, written_once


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
        around = (self._tuner.pre_hook, self._tuner.post_hook) if self._tuner else ()
        self._surrounding = [hook for hook in around if autotuner.is_users(hook)]
        self._met: set[Config] = set()
        self.grid = Grid(problem)

    def steps(self) -> dict[str, Any]:
        """Fields of a `Program`."""
        tuner = self._tuner
        sets_up = self._otherwise or any(self._hooks.values()) or self._before_run or self.grid.writes
        return {
            "set_up": self._set_up if sets_up else None,
            "around": self._around if self._surrounding else None,
            "launch_leaves_device_idle": not self.grid.may_use_device,
            "user_timer": self._time_us,
            "before_in_place": self._refuse_to_be_undone,
            "clobbered": tuple(tuner.restore_value) if tuner else (),
            "zeroed": tuple(tuner.reset_to_zero) if tuner else (),
        }

    def of(self, config: Mapping[str, Any]) -> Any:
        """The `pre_hook` of a config, which may have derived arguments beside its tunables."""
        if not self._hooks:
            return self._otherwise
        return self._hooks.get(Config({k: v for k, v in config.items() if k in self._tunables}), self._otherwise)

    def make_skipped_writes(self, config: Config) -> list[str]:
        """Repeat the hooks on the caller's tensors, and leave there only what they then skip. Returns its names."""
        problem = self._problem
        # Even a hook that reaches nothing else may keep a note on one of these tensors.
        if not any(self._all_of(config)) or not (originals := _memory_of(problem.arguments)):
            return []
        with repeating(originals) as keep:
            step = functools.partial(self._rehearse, config, problem.args, problem.kwargs)
            once = written_once(step, originals, keep)
            for name, content in once.items():
                assign(originals[name], content)
        return list(once)

    def _refuse_to_be_undone(self) -> None:
        """Putting the caller's tensors back would undo a write that a hook or the grid believes done."""
        if self.grid.remembers:
            raise Unrepeatable("its grid function skips a write that it has made before")
        for config in self._hooks or itertools.islice(self._problem.space, 1):
            if once := self.make_skipped_writes(config):
                raise Unrepeatable(f"a hook wrote {', '.join(once)} once and then skipped it, so it cannot be undone")

    def _all_of(self, config: Config) -> tuple[Any, ...]:
        return self.of(config), *self._before_run, *self._surrounding

    def _launch_kwargs(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {"grid": self.grid if self.grid.writes else self._problem.grid, "warmup": False, **kwargs}

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**dict(zip(self._problem.parameters, args, strict=False)), **kwargs}

    def _named(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._arguments(args, self._launch_kwargs(kwargs)), **to_triton(config, kwargs).all_kwargs()}

    def _set_up(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._refuse_if_they_remember(config, args, kwargs)
        self._before_launch(config, args, kwargs)
        if self.grid.writes:
            self.grid.evaluate(config, self._arguments(args, kwargs))

    def _before_launch(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if (hook := self.of(config)) is not None:
            with autotuner.called_with(self._tuner, args) if self._tuner else contextlib.nullcontext():
                hook(self._named(config, args, kwargs))
        for hook in self._before_run:
            hook(*args, **kwargs, **config)

    def _refuse_if_they_remember(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """A hook that fills a table only once fills a copy. Give the caller's table that write, and end the search."""
        if config in self._met:
            return
        self._met.add(config)
        if all(is_closed(hook, self._tuner, lists=False) for hook in self._all_of(config)):
            return
        originals = _memory_of(self._problem.arguments)
        given = _memory_of(self._arguments(args, kwargs))
        copies = {name: given[name] for name in originals if given[name].data_ptr() != originals[name].data_ptr()}
        if not copies:
            return
        reshapes: list[bool] = []

        def step() -> None:
            reshapes.append(self._rehearse_apart(config, args, kwargs))

        with repeating(copies) as keep:
            once = written_once(step, copies, keep)
            if reshapes == [True]:
                writes(step, copies, keep)
            if reshapes[0] and not all(reshapes):
                self._refuse_lost_reshaping(config, once, originals, keep)
            if not once:
                return
            lost = self._pass_on(config, once, copies, originals, keep)
        if lost:
            raise LostWrite(
                f"a hook wrote {', '.join(lost)} once, in a copy, and your tensor cannot be given that write: "
                "have the hook write on every call"
            )
        raise Unrepeatable(f"a hook wrote {', '.join(once)} once and then skipped it, so it cannot run on copies")

    def _refuse_lost_reshaping(self, config: Config, once: Tensors, originals: Tensors, keep: Keep) -> NoReturn:
        """For a hook that has changed an argument's object only once. It may yet do that for each address."""
        problem, cause = self._problem, "a hook changed a tensor's layout or a descriptor once"
        before = _layouts(problem.arguments.values())
        if not once:
            writes(functools.partial(self._rehearse, config, problem.args, problem.kwargs), originals, keep)
            if _layouts(problem.arguments.values()) != before:
                raise Unrepeatable(f"{cause} and then skipped it, so it cannot run on copies")
        raise LostWrite(f"{cause}, in a copy: have the hook do that on every call")

    def _pass_on(self, config: Config, once: Tensors, copies: Tensors, originals: Tensors, keep: Keep) -> list[str]:
        """Give the caller's tensors what only their copies got. Returns the names of those that cannot take it."""
        problem, lost = self._problem, []
        # A hook that keeps a note for each address does write to the caller's tensor, and must not do so twice.
        own = writes(functools.partial(self._rehearse_apart, config, problem.args, problem.kwargs), originals, keep)
        follows_numbers = makes_pointers(autotuner.layers(problem.fn)[-1])
        for name, content in once.items():
            if name in own:
                assign(originals[name], own[name])
            elif same_bytes(copies[name], originals[name]) and not any(find_addresses(content, follows_numbers)):
                assign(originals[name], content)
            elif not same_bytes(originals[name], content):
                lost.append(name)
        return lost

    def _rehearse_apart(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Rehearse on other objects over the same memory. Returns whether the hooks change those objects."""
        args, kwargs = _alias(tuple(args)), {name: _alias(value) for name, value in kwargs.items()}
        before = _layouts((*args, *kwargs.values()))
        self._rehearse(config, args, kwargs)
        return _layouts((*args, *kwargs.values())) != before

    def _rehearse(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        with contextlib.suppress(Exception):  # The config's trial meets the same error.
            self._before_launch(config, args, kwargs)
            if self._surrounding:
                with self._around(config, args, kwargs):
                    pass

    @contextlib.contextmanager
    def _around(self, config: Config, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[None]:
        self._refuse_if_they_remember(config, args, kwargs)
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
        self._refuse_if_they_remember(config, args, kwargs)
        fn, own = self._problem.fn, to_triton(config, kwargs, self.of(config))
        if self._tuner is not None and self._tuner is not fn:
            raise Failure("launch_error", "the timer user needs the autotuner to be the outermost decorator")
        others = {name: value for name, value in kwargs.items() if name not in config}
        tuner = self._tuner or triton.autotune([], key=[])(fn)
        if math.isinf(time_ms := autotuner.time_ms(tuner, own, args, self._launch_kwargs(others))):
            raise Failure("launch_error", "it does not compile, or does not fit the device")
        return 1000 * time_ms


def _memory_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each_once(tensor) for name, tensor in named_tensors(arguments)}


def _layouts(values: Iterable[Any]) -> list[Any]:
    """What a kernel learns from tensors and descriptors, apart from their contents."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, tuple):
            found += _layouts(value)
            continue
        for _, tensor in named_tensors({"": value}):
            described = [tuple(getattr(value, name, None) or ()) for name in ("shape", "strides", "block_shape")]
            found.append((tensor.data_ptr(), tensor.dtype, tensor.stride(), described))
    return found


def _alias(value: Any) -> Any:
    """Another object over the same memory, as a hook may change a tensor's shape or a descriptor's block."""
    if isinstance(value, tuple):
        return jit.tuple_like(value, map(_alias, value))
    for _, tensor in named_tensors({"": value}):
        return copy.deepcopy(value, {id(tensor): tensor.data})
    return value
