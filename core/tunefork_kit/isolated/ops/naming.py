"""Guesses, without running a function, whether it launches kernels."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from itertools import islice

from ...pickling.bytecode import uses

_MAX_SEEN, _MAX_ITEMS = 5000, 64
_CONTAINERS = (tuple, list, dict)
# Their own code launches none of the user's kernels, and is vast.
_SKIPPED = frozenset({"torch", "numpy", "tunefork", "tunefork_kit", *sys.stdlib_module_names})


def names_a_kernel(fn: object, is_kernel: Callable[[object], bool]) -> bool:
    """Whether a kernel is among what the function's code names, directly or through other functions and classes."""
    queue, seen = [fn], {id(fn)}
    for value in queue:
        with contextlib.suppress(Exception):  # Any object of the user's may be met here.
            for part in _parts(value):
                if is_kernel(part):
                    return True
                if (callable(part) or type(part) in _CONTAINERS) and id(part) not in seen and len(seen) < _MAX_SEEN:
                    seen.add(id(part))
                    queue.append(part)
    return False


def _parts(value: object) -> Iterator[object]:
    if isinstance(value, _CONTAINERS):
        yield from islice(value.values() if isinstance(value, dict) else value, _MAX_ITEMS)
    elif isinstance(value, functools.partial):
        yield value.func
    elif isinstance(value, types.MethodType | staticmethod | classmethod):
        yield value.__func__
    elif isinstance(value, types.FunctionType):
        if not _is_skipped(value.__globals__.get("__name__")):
            yield from _globals_of(value)
        yield from (cell.cell_contents for cell in value.__closure__ or ())
    elif isinstance(value, type):
        yield from () if _is_skipped(value.__module__) else vars(value).values()
    elif callable(value):
        yield type(value)
        yield from vars(value).values()


def _globals_of(function: types.FunctionType) -> Iterator[object]:
    for first, *attributes in uses(function.__code__).chains:
        value = function.__globals__.get(first)
        while attributes and isinstance(value, types.ModuleType):
            value = inspect.getattr_static(value, attributes.pop(0), None)
        yield value


def _is_skipped(module: object) -> bool:
    return str(module).partition(".")[0] in _SKIPPED
