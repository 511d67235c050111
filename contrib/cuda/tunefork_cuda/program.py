"""Prepares one call of a kernel for workers: its source, and for each config a launch."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from tunefork import Problem, Program, UsageError

from .compiling.cache import Cache
from .kernel import CudaKernel
from .launching.arrays import is_array, place_of
from .runtime import CudaLaunch


def program_of(kernel: CudaKernel, problem: Problem) -> Program:
    """Refuses at once what every config would fail on, as far as that shows before a compile."""
    device, cache = problem.device, Cache.default()
    if problem.grid is not None:
        raise UsageError(f"{kernel.name} has its own grid: give grid= to CudaKernel only")
    arguments = kernel.name_arguments(problem.args, problem.kwargs)
    kernel.refuse_unknown([*arguments, *problem.space.tunables])
    kernel.refuse_missing([*arguments, *problem.space.tunables])
    place_of(kernel.name, arguments)
    if not device.arch.startswith("sm_"):
        raise UsageError(f"{kernel.name} needs arrays on an NVIDIA GPU, but these are on {device.place}")
    cache.warn_if_unwritable()
    return Program(
        fn=kernel.source.to_json(),
        runtime=f"{__package__}.runtime:CudaRuntime",
        launch=functools.partial(_launch, kernel, arguments, cache),
        compiled=True,
        self_contained=True,
        by_address=True,
    )


def _launch(kernel: CudaKernel, arguments: Mapping[str, Any], cache: Cache, config: Mapping[str, Any]) -> CudaLaunch:
    values = {**kernel.constants, **arguments, **config}
    kernel.refuse_missing(list(values))
    grid, block, (shared,) = (rule(values) for rule in kernel.rules)
    passed = {name: _for_worker(values[name]) for name in kernel.parameters}
    return CudaLaunch(
        config,
        grid,
        call=((), passed),
        unit=kernel.unit(values),
        block=block,
        shared=shared,
        passed=tuple((name, value) for name, value in config.items() if name in passed),
        cache=cache,
    )


def _for_worker(value: Any) -> Any:
    """An array with no elements has no memory that a worker could share."""
    return None if is_array(value) and 0 in value.shape else value
