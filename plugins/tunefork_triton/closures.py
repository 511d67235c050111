"""What a user's function reaches besides its arguments: the variables of its closure, and its globals."""

from __future__ import annotations

import dis
import enum
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from .internals import jit

_LIBRARIES = frozenset({"numpy", "torch", "triton", *sys.stdlib_module_names})
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum)
_NAMED_IMMUTABLE = ("dtype", "device", "constexpr")
# What the hooks that Triton makes use of their autotuner.
_OF_HOOKS = frozenset({"reset_to_zero", "restore_value", "restore_copies"})
_MAX_DEPTH = 6


def is_closed(function: Any, owner: Any, lists: bool = True) -> bool:
    """Whether it reaches nothing of the program's. A hook may use its autotuner as Triton's own hooks do.

    With `lists`, it may hold lists of strings. Those are usually names of arguments, but it could keep notes in them.
    """
    is_method = isinstance(function, types.MethodType) and function.__self__ is owner
    if type(plain := function.__func__ if is_method else function) is not types.FunctionType:
        return frozen(function, 0, lists) is not None
    named = {step.argval for step in _instructions(plain.__code__) if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    if any(hasattr(owner, name) for name in named - _OF_HOOKS):
        return frozen(function, 0, lists) is not None
    return _frozen_function(plain, 0, lists, allowed=owner) is not None


def frozen(value: Any, depth: int = 0, lists: bool = True) -> tuple[Any] | None:
    """A copy that nothing can change and that reaches nothing of the program's, in a tuple. None if there is none."""
    if isinstance(value, _IMMUTABLE) or type(value).__name__ in _NAMED_IMMUTABLE or _is_librarys(value):
        return (value,)
    if depth > _MAX_DEPTH:
        return None
    if lists and type(value) is list and value and all(type(each) is str for each in value):
        return (list(value),)
    if isinstance(value, tuple | frozenset):
        return (value,) if all(frozen(each, depth + 1, lists) is not None for each in value) else None
    if type(value) is functools.partial:
        is_bound_safely = frozen((value.args, tuple(value.keywords.values())), depth + 1, lists) is not None
        function = frozen(value.func, depth + 1, lists) if is_bound_safely else None
        return function and (functools.partial(function[0], *value.args, **value.keywords),)
    return _frozen_function(value, depth, lists) if type(value) is types.FunctionType else None


def _frozen_function(function: Any, depth: int, lists: bool, allowed: object = None) -> tuple[Any] | None:
    steps = list(_instructions(function.__code__))
    outer = {"STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"}
    if any(step.opname in outer or step.argval == "distributed" for step in steps):
        return None
    if any(step.opname == "STORE_DEREF" and step.argval in function.__code__.co_freevars for step in steps):
        return None
    names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} & function.__globals__.keys()
    try:
        values = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A variable that is not set yet.
        return None
    cells = [(each,) if each is allowed else frozen(each, depth + 1, lists) for each in values]
    scope = {name: frozen(function.__globals__[name], depth + 1, lists) for name in names}
    defaults = frozen((function.__defaults__, tuple((function.__kwdefaults__ or {}).values())), depth + 1, lists)
    if defaults is None or any(each is None for each in (*cells, *scope.values())):
        return None
    namespace = {"__builtins__": function.__builtins__, **{name: each[0] for name, each in scope.items() if each}}
    closure = tuple(types.CellType(each[0]) for each in cells if each)
    copy = types.FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return (copy,)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _is_librarys(value: Any) -> bool:
    """Whether it is a module, a class or a free function of a library that keeps nothing of the program's."""
    if isinstance(value, types.ModuleType):
        name = value.__name__
    elif jit.is_jitted(value):
        name = value.fn.__module__
    elif isinstance(value, types.BuiltinFunctionType):
        name = value.__module__ or ""  # A method of an object has none.
    else:
        is_free = isinstance(value, type) or (type(value) is types.FunctionType and not value.__closure__)
        name = str(value.__module__) if is_free else ""
    return name.partition(".")[0] in _LIBRARIES and name != "__main__" and "distributed" not in name
