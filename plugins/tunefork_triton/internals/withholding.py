"""Stops every launch of a Triton kernel for a while, and reports it instead."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from .jit import replaced

Report = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], None]
"""Takes a kernel or an autotuner, the arguments, and the grid."""


def reporter() -> Report | None:
    """None unless launches are withheld."""
    return getattr(triton.JITFunction.run, "report", None)


@contextlib.contextmanager
def withheld(report: Report, run: Callable[..., Any]) -> Iterator[None]:
    """`run` stands in for Triton's autotuner, which would time launches that do nothing, and keep a winner."""
    jit_run, misled = triton.JITFunction.run, contextlib.ExitStack()
    met: set[int] = set()

    def run_nothing(self: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if warmup:
            return jit_run(self, *args, grid=grid, warmup=True, **kwargs)
        return report(self, args, kwargs, grid)

    def time_nothing(self: Any, /, *args: Any, config: Any, grid: Any = None, warmup: Any = None, **kwargs: Any) -> Any:
        """A subclass with a `run` of its own picks a winner from these times, and must forget it."""
        if id(self) not in met:
            met.add(id(self))
            misled.callback(setattr, self, "cache", dict(self.cache))
        report(self, args, kwargs, grid)
        return [math.inf] * 3

    def skip_disk(self: Any, key: Any, configs: Any, benchmark: Callable[[], None]) -> bool:
        benchmark()
        return False

    vars(run_nothing)["report"] = report
    with contextlib.ExitStack() as stack:
        stack.enter_context(misled)
        stack.enter_context(replaced(triton.JITFunction, "run", run_nothing))
        for name, value in (("run", run), ("_bench", time_nothing), ("check_disk_cache", skip_disk)):
            stack.enter_context(replaced(Autotuner, name, value))
        if (interpreter := sys.modules.get("triton.runtime.interpreter")) is not None:
            stack.enter_context(replaced(interpreter.GridExecutor, "__call__", lambda *args, **kwargs: None))
        yield
