"""Stands in for `kernel[grid]`, and decides once for each kernel whether its launches are tunefork's business."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from types import MethodType
from typing import Any

from triton.runtime.autotuner import Autotuner, Heuristics

from tunefork.kit import in_worker, is_selected, override_of

from ..autotune import dropin
from ..internals import autotuner, jit
from .driver import PlainDriver
from .tuner import LaunchTuner

_ENTRY = "_tunefork_plain"
KERNELS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""Those that have an entry, by identity."""
_TUNERS: weakref.WeakValueDictionary[int, LaunchTuner] = weakref.WeakValueDictionary()
"""Those that `tuner_of` has given out, by their kernel's identity."""
_STOCK: dict[type, Any] = {}
"""The `__getitem__` that each class had."""


class _Entry:
    """What is kept on a kernel once it has been launched. With no `launch`, the kernel is left to Triton."""

    def __init__(self, kernel: Any, launch: Any = None, driver: PlainDriver | None = None) -> None:
        self.kernel, self.launch, self.driver = kernel, launch, driver

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the kernel gets one of its own."""
        return type(None), ()


def take_over() -> None:
    """Begin, or look at every kernel again as the selection has changed."""
    if in_worker():  # What a worker launches is being timed.
        return
    for kind in jit.launched_classes():
        if kind not in _STOCK:
            _STOCK[kind] = kind.__getitem__
            kind.__getitem__ = _with_grid(kind.__getitem__)
    if Heuristics not in _STOCK:
        _STOCK[Heuristics] = stock = _STOCK[jit.launched_classes()[0]]
        Heuristics.__getitem__ = _unless_traced(stock, _with_grid(stock))
    for kernel in list(KERNELS.values()):
        _enter(kernel)
    dropin.review()


def _with_grid(stock: Any) -> Any:
    def with_grid(self: Any, grid: Any) -> Any:
        state = self.__dict__
        entry = state.get(_ENTRY)
        if entry is None or entry.kernel is not self:
            entry = _enter(self)
        if entry.launch is None or grid is None:
            return stock(self, grid)
        return MethodType(entry.launch, grid)  # As functools.partial, but quicker.

    return with_grid


def _unless_traced(stock: Any, ours: Any) -> Any:
    """Dynamo knows kernels and autotuners, but steps through the code of heuristics."""

    def with_grid(self: Any, grid: Any) -> Any:
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            return stock(self, grid)
        return ours(self, grid)

    return with_grid


def _enter(kernel: Any) -> _Entry:
    earlier, entry = vars(kernel).get(_ENTRY), _Entry(kernel)
    if isinstance(kernel, Autotuner):
        dropin.follow_override(kernel)
    elif type(kernel) is Heuristics:
        if hasattr(kernel.fn, "__dict__") and _enter(kernel.fn).launch is not None:
            entry = _Entry(kernel, functools.partial(_with_heuristics, kernel))
    elif is_plain(kernel) and ((override := override_of(kernel.fn)) or is_selected(kernel.fn)):
        driver = earlier.driver if earlier is not None and earlier.kernel is kernel else None
        if driver is None or driver.is_outdated(override):
            driver = PlainDriver(kernel, override)
        entry = _Entry(kernel, driver.launch, driver)
    vars(kernel)[_ENTRY], KERNELS[id(kernel)] = entry, kernel
    return entry


def _with_heuristics(layer: Any, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What heuristics fill in counts as written."""
    if "run" in vars(layer):
        return layer.run(*args, grid=grid, warmup=False, **kwargs)
    for name, rule in layer.values.items():
        kwargs[name] = rule({**dict(zip(layer.arg_names, args, strict=False)), "grid": grid, "warmup": False, **kwargs})
    return layer.fn[grid](*args, **kwargs)


def is_plain(kernel: Any) -> bool:
    """Whether it is a jitted function whose launch is Triton's own, and whose arguments can all be given by name."""
    if (
        not (jit.is_kernel(kernel) and jit.is_jitted(kernel))
        or autotuner.has_own_launch(kernel)
        or jit.is_gluon(kernel)
    ):
        return False
    parameters = inspect.signature(kernel.fn).parameters
    return all(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters.values()) and "grid" not in parameters


def tuner_of(value: Any) -> LaunchTuner | None:
    """A tuner for the plain launches of a kernel, whether or not they are taken over here."""
    while type(value) is Heuristics:
        value = value.fn
    if not is_plain(value):
        return None
    override, tuner = override_of(value.fn), _TUNERS.get(id(value))
    if tuner is None or tuner.override is not override:
        tuner = _TUNERS[id(value)] = LaunchTuner(value, override)
    return tuner
