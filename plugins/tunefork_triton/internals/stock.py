"""Whether this process's compiler is as Triton ships it, and so does what a worker's does."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

import triton


def is_stock(backend: Any, compile_function: Any) -> bool:
    """A program may have hooked the stages, or replaced a stage, a pass or the whole of `compile`."""
    knobs = triton.knobs
    if getattr(knobs.runtime, "add_stages_inspection_hook", None) is not None or not knobs.propagate_env:
        return False
    if "manager_class" in vars(knobs.cache):  # Workers would not know where to put the binary.
        return False
    module = sys.modules[type(backend).__module__]
    return all(map(_is_unpatched, [compile_function, *vars(type(backend)).values(), *_members(module)]))


def _members(module: Any) -> Iterator[Any]:
    """A module's own, and those of the compiler's native modules that it names."""
    for member in list(vars(module).values()):
        yield member
        if inspect.ismodule(member) and member.__name__.startswith("triton._C.libtriton."):
            yield from _members(member)


def _is_unpatched(member: Any) -> bool:
    if isinstance(member, functools.partial | functools.partialmethod):
        return _is_unpatched(member.func)
    if isinstance(member, staticmethod | classmethod) or inspect.ismethod(member):
        return _is_unpatched(member.__func__)
    if inspect.isfunction(member):
        file = member.__code__.co_filename
        is_standard = file.startswith((os.path.dirname(os.__file__), "<frozen ")) and "-packages" not in file
        return is_standard or file.startswith(os.path.dirname(triton.__file__) + os.sep)
    if not callable(member) or isinstance(member, type):
        return True
    if hasattr(member, "cache_info"):
        return _is_unpatched(member.__wrapped__)
    return type(member).__module__.partition(".")[0] in ("builtins", "nanobind", "typing", "triton")
