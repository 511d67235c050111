"""Stops every launch of a Triton kernel for a while, and reports it instead."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from .jit import replaced

Report = Callable[[Any, tuple[Any, ...], dict[str, Any], Any], None]
"""Takes a kernel or an autotuner, the arguments, and the grid."""

_REPORTS: list[Report] = []


def reporter() -> Report | None:
    """None unless launches are intercepted."""
    return _REPORTS[-1] if _REPORTS else None


@contextlib.contextmanager
def intercepted(report: Report) -> Iterator[None]:
    """No autotuner's own `run` gets to run: it would time launches that do nothing, and keep a winner."""

    def intercept(kind: Any) -> None:
        if "run" in vars(kind):
            stack.enter_context(replaced(kind, "run", _intercepting(vars(kind)["run"])))
        for subclass in kind.__subclasses__() if issubclass(kind, Autotuner) else ():
            intercept(subclass)

    with contextlib.ExitStack() as stack:
        _REPORTS.append(report)
        stack.callback(_REPORTS.remove, report)
        intercept(triton.JITFunction)
        intercept(Autotuner)
        # A library may be imported in the meantime.
        stack.enter_context(replaced(Autotuner, "__init_subclass__", classmethod(intercept)))
        if (interpreter := sys.modules.get("triton.runtime.interpreter")) is not None:
            stack.enter_context(replaced(interpreter.GridExecutor, "__call__", lambda *args, **kwargs: None))
        yield


def _intercepting(own: Callable[..., Any]) -> Callable[..., Any]:
    """Someone may keep or wrap the result, so it is `own` again once nothing is intercepted."""

    def run(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (report := reporter()) is None or (kwargs.get("warmup") and not isinstance(self, Autotuner)):
            return own(self, *args, **kwargs)
        named = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
        return report(self, args, named, kwargs.get("grid"))

    return run
