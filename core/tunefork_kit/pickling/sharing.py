"""Which objects may be shared between runs, and which are changed by use."""

from __future__ import annotations

import ctypes
import enum
import io
import queue
import sys
import threading
import types
from collections.abc import Collection
from typing import Any

from .bytecode import uses

SCALARS = frozenset([type(None), bool, int, float, complex, str, bytes])
# An object that cannot be copied and has one of these is a stream, a connection or an accumulator.
_CHANGING_METHODS = (
    *("__next__", "__anext__", "__await__", "__setitem__", "read", "write", "send", "recv", "close"),
    *("put", "append", "pop", "update", "execute", "flush", "feed"),
)
_SHARED_BY_NAME = (
    ("multiprocessing.shared_memory", "SharedMemory"),
    ("multiprocessing.shared_memory", "ShareableList"),
    ("multiprocessing.managers", "BaseProxy"),
)
_MAX_DEPTH, _MAX_ITEMS = 4, 1000
_IMMUTABLE_TYPE = 1 << 8


def is_bound_to_process(value: object) -> bool:
    """Whether a pickle of it would be no true copy, though pickling may well succeed."""
    if isinstance(value, io.StringIO | io.BytesIO):
        return False
    if isinstance(value, memoryview):
        return not value.readonly
    # A copy would wait for threads that it does not have.
    if isinstance(value, ctypes.CDLL | queue.Queue | threading.Condition | threading.Thread):
        return True
    # The end of a copy would release what the original still holds, such as a file.
    return hasattr(type(value), "__del__") or hasattr(type(value), "fileno") or _is_shared_by_name(value)


def _is_shared_by_name(value: object) -> bool:
    """Whether its pickle is only a name, by which another process gets at the very same state."""
    return any((kind.__module__, kind.__name__) in _SHARED_BY_NAME for kind in type(value).__mro__)


def is_changed_by_use(value: Any, assigned: Collection[str]) -> bool:
    """For an object that cannot be copied: whether runs that share it could change it. A library is safe.

    `assigned` has the attributes that the code which will run is known to set.
    """
    kind = type(value)
    if isinstance(value, ctypes.CDLL | type) or (isinstance(value, io.IOBase) and value.closed):
        return False
    if _is_shared_by_name(value) or any(hasattr(kind, method) for method in _CHANGING_METHODS):
        return True
    state = getattr(value, "__dict__", {})
    if any(hasattr(item, "dtype") for item in state.values()):
        return True
    # A library's callable, such as an operator, keeps registries and caches that are meant to be shared.
    holds_containers = any(isinstance(item, list | dict | set | bytearray) for item in state.values())
    return (holds_containers and not callable(value)) or _is_assigned_to(value, assigned)


def is_used_up(value: object) -> bool:
    """Whether it is an iterator, a file or the like. Unlike `is_changed_by_use`, it can be asked of any object."""
    stream = is_bound_to_process(value) or hasattr(type(value), "__next__")
    return stream and standard_stream(value) is None and is_changed_by_use(value, ())


def is_constant(value: object, assigned: Collection[str] = (), depth: int = 0) -> bool:
    """Whether an object holds nothing that code changes, as a sentinel or a dtype does."""
    if type(value) in SCALARS or isinstance(value, enum.Enum | type | types.FunctionType | types.BuiltinFunctionType):
        return True
    if depth > _MAX_DEPTH:
        return False
    if isinstance(value, tuple | frozenset):
        return all(is_constant(item, assigned, depth + 1) for item in value)
    try:
        state = _attributes(value)
    except TypeError:  # It has state that Python cannot see. If it is hashed by value, that does not change.
        return depth > 0 and type(value).__hash__ not in (None, object.__hash__) and not hasattr(value, "shape")
    constant = all(is_constant(item, assigned, depth + 1) for item in state.values())
    return constant and not (depth == 0 and _is_assigned_to(value, assigned))


def is_plain_data(value: Any, depth: int = 0) -> bool:
    """Whether it is a number, a text, or a small container of such."""
    if type(value) in SCALARS:
        return type(value) not in (str, bytes) or len(value) <= _MAX_ITEMS
    if type(value) not in (tuple, list, set, frozenset, dict) or len(value) > _MAX_ITEMS or depth > _MAX_DEPTH:
        return False
    return all(is_plain_data(item, depth + 1) for item in list(value.items() if type(value) is dict else value))


def standard_stream(value: object) -> str | None:
    """The name in `sys` of an output stream, which each process has for itself."""
    names = ("stdout", "stderr", "__stdout__", "__stderr__")
    return next((name for name in names if getattr(sys, name) is value), None)


def _attributes(value: object) -> dict[str, Any]:
    """The whole state of an instance of a plain Python class. Any other object raises `TypeError`."""
    found = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__[:-1]:
        if kind.__flags__ & _IMMUTABLE_TYPE or isinstance(vars(kind).get("__new__"), types.BuiltinFunctionType):
            raise TypeError(kind)
        slots = (name for name, each in vars(kind).items() if isinstance(each, types.MemberDescriptorType))
        found.update({name: getattr(value, name, None) for name in slots})
    return found


def _is_assigned_to(value: object, assigned: Collection[str]) -> bool:
    """Whether the given code, or one of the object's own methods, sets an attribute that it has."""
    kinds = type(value).__mro__
    methods = [each for kind in kinds for each in vars(kind).values() if isinstance(each, types.FunctionType)]
    names = {*getattr(value, "__dict__", ()), *(name for kind in kinds for name in vars(kind))}
    return not names.isdisjoint(assigned) or any(not names.isdisjoint(uses(each.__code__).assigned) for each in methods)
