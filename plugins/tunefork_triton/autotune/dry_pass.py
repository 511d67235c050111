"""Triton's part in `tunefork.compile_ahead`."""

from __future__ import annotations

import contextlib
import logging
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from ..internals import autotuner, intercept, jit
from . import dropin
from .driver import driver_of
from .tuner import KernelTuner


def compiling_ahead() -> contextlib.AbstractContextManager[object]:
    """While it is entered, a launch starts the compiles that its real call will need, and runs nothing."""
    # A model launches each kernel many times, and only the first is worth a look.
    seen: set[tuple[Any, Any]] = set()

    def report(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> None:
        try:
            if isinstance(fn, Autotuner):
                tuner = driver_of(fn).tuner
                key: Any = autotuner.key_of(fn, tuner.named(args, kwargs))
                fn.best_config = fn.cache.get(key, fn.configs[0])  # The code around a launch may read it.
            else:
                tuner, key = None, jit.specialisation(fn, args, kwargs)
            if (id(fn), key) not in seen:
                seen.add((id(fn), key))
                tuner = tuner or _as_given(fn)
                stock = isinstance(fn, Autotuner) and not (isinstance(fn, dropin.Tuned) or autotuner.taken_over())
                tuner.compile_ahead(tuner.describe(args, kwargs, grid), **({"mode": "off"} if stock else {}))
        except Exception as error:  # The real call meets the same error, and reports it.
            logging.getLogger("tunefork").debug("%s is not compiled ahead: %r", fn, error)

    return intercept.intercepted(report)


def _as_given(kernel: Any) -> KernelTuner:
    """A tuner whose one config adds nothing to the call."""
    nothing = triton.Config({}, num_warps=None, num_stages=None, num_ctas=None)
    owner = Autotuner(kernel, kernel.arg_names, [nothing], [], None, None)
    return KernelTuner(owner, None, {"store": False, "mode": "frozen", "heuristics": []})
