"""Describes a call as a `Problem`: its device, its adapter, its space and its shape."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import attrs

from .._errors import UsageError
from .._model.adapter_jobs import AutotuneOptions
from .._model.arrays import dtype_name, find_arrays, place_of
from .._model.config import as_config
from .._model.device import Device
from .._model.kernel import Kernel
from .._model.problem import Problem, integers
from .._model.space import space_at
from .._plugins.selection import pick_adapter, pick_device
from .settings import Settings, as_list, read_check


def describe_call(
    kernel: Kernel,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    settings: Settings,
    *,
    shape: Mapping[str, int] | None = None,
    dtype: object = None,
    device: Device | None = None,
    as_written: bool = False,
) -> Problem:
    """The problem of tuning `kernel` for one call. What is left as None is worked out from the arguments."""
    arrays = list(find_arrays([*args, *kwargs.values()]))
    provider, adapter = settings.named_provider(), pick_adapter(kernel.fn)
    place = place_of(arrays) if arrays else adapter.place(kernel.fn)
    # A named provider may serve a device that holds no tensors, such as another host's.
    if device is None or (place != device.place and (arrays or provider is None)):
        device = pick_device(place, provider)
    if dtype is None:
        dtype = next((array.dtype for array in arrays if "float" in str(array.dtype)), None)
    function = adapter.unwrap(kernel.fn)
    space = adapter.configs(kernel.fn, args, kwargs) if kernel.space is None else kernel.space
    if space is None:
        raise UsageError("give the configs to choose from, as in space=Space(BLOCK=pow2(64, 1024))")
    space = space_at(space, shape or {}, {} if as_written else named_arguments(kernel.fn, args, kwargs))
    default = None if kernel.default is None else as_config(kernel.default)
    if kernel.prune_configs_by:
        options: Any = {**dict.fromkeys(AutotuneOptions.__annotations__), "prune_configs_by": kernel.prune_configs_by}
        space = adapter.configs(adapter.autotune(kernel.fn, space, options, {}), args, kwargs)
        default = default if default in space else None
    if kernel.reference is not None and not callable(kernel.reference):
        raise UsageError(f"reference must be a function of the arguments, not a {type(kernel.reference).__name__}")
    problem = Problem(
        name=kernel.name or getattr(function, "__name__", None) or type(function).__name__,
        fn=kernel.fn,
        adapter=adapter,
        space=space,
        device=kernel.device or device,
        args=tuple(args),
        kwargs=dict(kwargs),
        parameters=parameter_names(function),
        grid=kernel.grid,
        reference=kernel.reference,
        peer=kernel.peer,
        default=default,
        check=read_check(kernel.check),
        outputs=None if kernel.outputs is None else tuple(as_list(kernel.outputs)),
        op=kernel.op,
        dtype=None if dtype is None else dtype_name(dtype),
        timer=settings.timer,
        objective=settings.objective,
        timeout_s=settings.timeout,
        seed=settings.seed,
        as_written=as_written,
    )
    if problem.check == "bits" and problem.default is None:  # Whose bits count must not depend on the strategy.
        problem = attrs.evolve(problem, default=next(iter(problem.space), None))
    arguments = problem.arguments
    if twice := [name for name in problem.space.tunables if name in arguments and not as_written]:
        raise UsageError(f"{', '.join(twice)} is both a tunable and an argument of the call: remove it from one")
    shape = integers(arguments) if shape is None else shape
    return attrs.evolve(problem, shape=shape, flops=kernel.flops(shape) if kernel.flops else None)


def named_arguments(fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's arguments by name, with the defaults of those that neither it nor a decorator fills in."""
    function, supplied = (adapter := pick_adapter(fn)).unwrap(fn), adapter.supplied(fn)
    optional = (
        each for each in parameters_of(function) if each.default is not each.empty and each.name not in supplied
    )
    given = dict(zip(parameter_names(function), args, strict=False))
    return {**{each.name: each.default for each in optional}, **given, **kwargs}


def parameter_names(function: Any) -> tuple[str, ...]:
    """The names of a function's parameters, up to its `*args` or `**kwargs`."""
    named = takewhile(lambda each: each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD), parameters_of(function))
    return tuple(each.name for each in named)


def parameters_of(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # Many built-in functions have no signature.
        return []
