"""Gets between a program and the launches of its jitted functions, for a while."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from .front_end import is_lowering


@contextlib.contextmanager
def intercepted(on_launch: Callable[..., Any], dry: bool) -> Iterator[None]:
    """Call `on_launch(kernel, args, kwargs, grid, run, is_needed)` in place of each launch. `run()` would make it.

    With `dry`, it hears of warm-ups too, and an autotuner launches each config once, times none and stores nothing.
    """
    own_run, is_trial, is_over = triton.JITFunction.run, False, False

    def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        launch = functools.partial(own_run, kernel, *args, grid=grid, warmup=warmup, **kwargs)
        if is_over or is_lowering() or (warmup and not dry):
            return launch()
        return on_launch(kernel, args, kwargs, grid, launch, not is_trial)

    def bench(owner: Any, /, *args: Any, config: Any, **kwargs: Any) -> list[float]:
        nonlocal is_trial
        is_trial = True
        stack.callback(owner.cache.clear)  # Its winner here is not the real one, so each run must list them all.
        try:
            owner.fn.run(*args, **kwargs, **config.all_kwargs())
        except Exception:
            return [float("inf")] * 3
        finally:
            is_trial = False
        return [1.0] * 3

    def without_disk(owner: Any, key: Any, configs: Any, benchmark: Callable[[], object]) -> bool:
        benchmark()
        return False

    with contextlib.ExitStack() as stack:
        stack.enter_context(_replaced(triton.JITFunction, "run", run))
        if dry:
            stack.enter_context(_replaced(Autotuner, "_bench", bench))
            stack.enter_context(_replaced(Autotuner, "check_disk_cache", without_disk))
        try:
            yield
        finally:
            is_over = True  # The program may have kept `run`, as in `launch = kernel.run`.


@contextlib.contextmanager
def _replaced(owner: type, name: str, method: object) -> Iterator[None]:
    """If the program puts a method of its own there meanwhile, that one stays."""
    before = vars(owner)[name]
    setattr(owner, name, method)
    try:
        yield
    finally:
        if vars(owner)[name] is method:
            setattr(owner, name, before)
