"""Turns each config of a kernel into a launch for workers."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import math
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import triton

from tunefork import Launch, Problem
from tunefork.kit import Failure, Unrepeatable

from .configs import OPTIONS
from .hooks.steps import Hooks
from .internals import autotuner, jit, source_keys
from .internals.back_end import Unit, build_launcher, compile_unit
from .internals.build_key import BuildKey
from .internals.front_end import FrontEnd, unit_of
from .internals.writes import written_pointers
from .runtime import LoweredLaunch
from .sources import extents, parse


class Launches:
    """The launches of one problem. A compiled kernel's have been through Triton's front end."""

    def __init__(self, problem: Problem, hooks: Hooks) -> None:
        self._problem, self._hooks = problem, hooks
        self._kernel = autotuner.layers(problem.fn)[-1]
        self._build_key = BuildKey()
        compiled = not jit.is_interpreted(self._kernel)
        self._front_end = FrontEnd(self._kernel, jit.target_of(problem.device)) if compiled else None

    def warm_up(self) -> None:
        preparing = threading.Thread(target=jit.prepare_for_launch, name="tunefork-warm-up", daemon=True)
        preparing.start()
        self._build_key.work_out()
        preparing.join()

    def launch(self, config: Mapping[str, Any]) -> Launch:
        self._lower_while_waiting(config)
        return self._make(config, self._problem.args, self._problem.kwargs)

    def _lower_while_waiting(self, first: Mapping[str, Any]) -> None:
        """A launch needs the hash of Triton's library. Until that is known, run the front end for those to come."""
        problem = self._problem
        if self._front_end is None or not self._build_key.is_pending():
            return
        listed = sorted(problem.space, key=self.effort, reverse=True) if problem.space.explicit else []
        for config in [first, *listed]:
            if not self._build_key.is_pending():
                return
            with contextlib.suppress(Exception):  # Its own launch meets the same error.
                added, _ = self._hooks.grid.evaluate(config, problem.arguments)
                self._front_end.prepare(problem.args, {**problem.kwargs, **added})

    def launch_on(self, config: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Launch:
        """For copies of the arguments, which a hook may have changed."""
        problem = self._problem
        args = tuple(map(_own_constants, problem.args, args))
        kwargs = {name: _own_constants(problem.kwargs[name], value) for name, value in kwargs.items()}
        launch = self._make(config, args, kwargs)
        return launch if launch.call else attrs.evolve(launch, call=(args, kwargs))

    def outline(self, config: Mapping[str, Any]) -> Callable[[], Launch | None]:
        """No hook and no grid function runs for it, as they may write to the program's tensors."""
        problem, front_end = self._problem, self._front_end
        assert front_end is not None
        request = front_end.request(
            problem.args, autotuner.with_heuristics(problem.fn, problem.args, {**problem.kwargs, **config})
        )
        source_keys.remember(self._kernel)
        return functools.partial(launch_to_compile, front_end, self._build_key, *request)

    def effort(self, config: Mapping[str, Any]) -> float:
        return effort_of(self._kernel, config)

    def writes(self, config: Mapping[str, Any]) -> list[Any] | None:
        """The tensors and descriptors that a config may write through, by its code. None if that cannot be read."""
        launch = self.launch(config)
        assert isinstance(launch, LoweredLaunch)
        assert launch.call is not None
        return written_by(pickle.loads(launch.unit), launch.ir, launch.call[0], jit.target_of(self._problem.device))

    def _make(self, config: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Launch:
        named = {**dict(zip(self._problem.parameters, args, strict=False)), **kwargs}
        added, grid = self._hooks.grid.evaluate(config, named)
        if self._front_end is None:
            return Launch(added, grid)
        build_key = self._build_key.get()
        try:
            lowered = self._front_end.lower(args, {**kwargs, **added})
        except Unrepeatable:
            raise
        except Exception as error:
            raise Failure("compile_error", jit.compile_error_text(error)) from None
        parameters = zip(lowered.unit.signature, lowered.arguments, strict=True)
        return LoweredLaunch(
            {name: value for name, value in added.items() if type(value) in (bool, int, float, str)},
            grid,
            effort=self.effort(config),
            call=(lowered.arguments, {}),
            passed={name: value for name, value in parameters if name in added and value is not None},
            unit=_pickled(lowered.unit),
            ir=lowered.ir,
            build_key=build_key,
            variables=self._front_end.variables,
            hook=id(self._hooks.of(config)),
        )


def written_by(unit: Unit, ir: bytes | None, arguments: Sequence[Any], target: Any) -> list[Any] | None:
    """The run-time arguments that a kernel may write through. None if its code cannot be read."""
    written = _written(_pickled(unit), ir, target)
    pointers = list(_pointers(tuple(unit.signature.values()), tuple(arguments)))
    # Before Hopper, a descriptor falls apart into several parameters.
    if written is None or len(written) != len(pointers) or int in map(type, pointers):
        return None
    return list(itertools.compress(pointers, written))


@functools.lru_cache(maxsize=256)
def _written(unit: bytes, ir: bytes | None, target: Any) -> list[bool] | None:
    ttir = compile_unit(pickle.loads(unit), ir, target).asm.get("ttir")
    return None if ttir is None else written_pointers(ttir)


def effort_of(kernel: Any, config: Mapping[str, Any]) -> float:
    """Compile time grows with the elements that each thread handles, as its code is unrolled."""
    sides = extents(parse(kernel))
    sizes = {name: value for name, value in config.items() if type(value) is int and name not in OPTIONS}
    # A large value is probably a side too, of a tile that a called function or a descriptor makes.
    tile = math.prod(size for name, size in sizes.items() if size >= 16 or (name in sides and size > 0))
    return tile / int(config.get("num_warps") or 4)


def start_launcher(fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[[], object]:
    """Begin to build a launch's launcher, which Triton would do only after its compile. The result waits for that."""
    if jit.is_interpreted(kernel := autotuner.layers(fn)[-1]):
        return lambda: None
    with contextlib.suppress(Exception):  # The launch meets the same error.
        completed, active = autotuner.with_heuristics(fn, args, kwargs), triton.runtime.driver.active
        if not jit.holds_binary(kernel, args, completed):
            unit = unit_of(*FrontEnd(kernel, target := active.get_current_target()).request(args, completed))
            build = functools.partial(build_launcher, active.launcher_cls, unit, target)
            (building := threading.Thread(target=build, name="tunefork-launcher")).start()
            return building.join
    return lambda: None


def launch_to_compile(front_end: FrontEnd, build_key: BuildKey, source: Any, options: Any) -> Launch | None:
    """A launch that has no arguments and no grid. None if its binary exists."""
    key = build_key.get()
    if (lowered := front_end.lower_later(source, options)) is None:
        return None
    return bare_launch(*lowered, key, front_end.variables)


def bare_launch(unit: Unit, ir: bytes | None, build_key: tuple[str, str], variables: Mapping[str, str]) -> Launch:
    """A launch that is only to be compiled."""
    return LoweredLaunch(
        {}, call=((), {}), passed={}, unit=_pickled(unit), ir=ir, build_key=build_key, variables=variables, hook=0
    )


def _pickled(unit: Unit) -> bytes:
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.fast = True  # Without the memo, equal units give equal bytes.
    pickler.dump(unit)
    return file.getvalue()


def _own_constants(original: Any, copy: Any) -> Any:
    """The copy of whatever points to memory, and else the original: a constant may count by its identity."""
    if isinstance(original, tuple):
        return jit.tuple_like(original, map(_own_constants, original, copy))
    is_copied = type(original) is int or hasattr(getattr(original, "base", original), "data_ptr")
    return copy if is_copied else original


def _pointers(kind: Any, value: Any) -> Iterator[Any]:
    if isinstance(kind, tuple):
        for each in zip(kind, value, strict=True):
            yield from _pointers(*each)
    elif kind.startswith(("*", "tensordesc")):
        yield value
