"""Cuts a call loose from the program, so that it can be tuned later.

Its tensors are copied. The user's functions are the harder part: by then, the variables that a grid reads hold another
call's values, and a hook that zeroes a tensor of its own would do so in the middle of the program's work.
"""

from __future__ import annotations

import dis
import enum
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from tunefork import Problem
from tunefork.kit import Call, Snapshot, Unrepeatable

from .. import record, sources
from ..grids import Grid
from ..internals import autotuner, jit, source_keys

_LIBRARIES = frozenset({"numpy", "torch", "triton", *sys.stdlib_module_names})
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum)
_NAMED_IMMUTABLE = ("dtype", "device", "constexpr")
# What the hooks that Triton makes use of their autotuner.
_OF_HOOKS = frozenset({"reset_to_zero", "restore_value", "restore_copies"})
_MAX_DEPTH = 6


def detach(call: Call, widest: Call, problem: Problem) -> Callable[[], Call]:
    """See `Tuner.detach`. `widest` is the call with every config that may be tried."""
    kernel = autotuner.layers(call.fn)[-1]
    for role, function in (*users_hooks(widest), ("reference", problem.reference)):
        if not _is_closed(function, call.fn):
            raise Unrepeatable(f"its {role} uses more than its arguments")
    grid, is_compiled = _frozen_grid(widest, problem), not jit.is_interpreted(kernel)
    memory: list[Any] = []
    args, kwargs = _split(call.args, memory), {name: _split(value, memory) for name, value in call.kwargs.items()}
    # Numbers go along only to be told from addresses.
    values = attrs.evolve(problem, args=tuple(memory), kwargs={}, parameters=())
    makes_pointers = sources.makes_pointers(kernel)
    snapshot = Snapshot(values, by_address=True, makes_pointers=makes_pointers, may_wait=not call.is_retune)
    blank = attrs.evolve(call, args=(), kwargs={}, grid=grid)
    if is_compiled:
        source_keys.remember(kernel)

    def restore() -> Call:
        if is_compiled:
            source_keys.refuse_if_changed(kernel)
        copies = snapshot.arguments()[0]
        return attrs.evolve(
            blank, args=_joined(args, copies), kwargs={k: _joined(v, copies) for k, v in kwargs.items()}
        )

    return restore


@attrs.frozen
class _Copied:
    """Stands for the value at this index of a snapshot."""

    index: int


def _split(value: Any, memory: list[Any]) -> Any:
    """The value, less what may point to memory. Its constants stay the same objects, as they may count by identity."""
    if isinstance(value, tuple):
        return _like(value, [_split(item, memory) for item in value])
    if type(value) is int or (hasattr(getattr(value, "base", value), "data_ptr") and not isinstance(value, type)):
        memory.append(value)
        return _Copied(len(memory) - 1)
    return value


def _joined(value: Any, copies: Any) -> Any:
    if isinstance(value, tuple):
        return _like(value, [_joined(item, copies) for item in value])
    return copies[value.index] if isinstance(value, _Copied) else value


def _like(model: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    return type(model)(*items) if hasattr(model, "_fields") else tuple(items)


def users_hooks(call: Call) -> Iterator[tuple[str, Any]]:
    """Those that a search runs, each after its role."""
    owner = call.fn
    listed = [*owner.configs, *(each.origin for each in (call.space if call.space.explicit else ())), call.default]
    hooks = {id(hook): hook for config in listed if (hook := getattr(config, "pre_hook", None)) is not None}
    yield from (("pre_hook", hook) for hook in hooks.values())
    yield from ((name, hook) for name in ("pre_hook", "post_hook") if autotuner.is_users(hook := getattr(owner, name)))
    yield from (("pre-run hook", hook) for hook in getattr(autotuner.layers(owner)[-1], "pre_run_hooks", ()))


def _is_closed(function: Any, owner: Any) -> bool:
    """Whether it reaches nothing of the program's. A hook may use its autotuner as Triton's own hooks do."""
    is_method = isinstance(function, types.MethodType) and function.__self__ is owner
    if type(plain := function.__func__ if is_method else function) is not types.FunctionType:
        return _frozen(function) is not None
    named = {step.argval for step in _instructions(plain.__code__) if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    if any(hasattr(owner, name) for name in named - _OF_HOOKS):
        return _frozen(function) is not None
    return _frozen_function(plain, 0, allowed=owner) is not None


def _frozen_grid(call: Call, problem: Problem) -> Any:
    """A grid that will give what the call's gives now: a copy of the function, or else a table of its values."""
    if not callable(call.grid):
        return tuple(int(size) for size in call.grid)
    if (copy := _frozen(call.grid)) is not None:
        return copy[0]
    if Grid(problem).writes:
        raise Unrepeatable("its grid function writes to a tensor")
    try:
        return record.rebuild_grid(record.note_grid(call))
    except Exception as error:
        raise Unrepeatable(f"its grid cannot be worked out for every config: {error}") from None


def _frozen(value: Any, depth: int = 0) -> tuple[Any] | None:
    """A copy that nothing can change and that reaches nothing of the program's, in a tuple. None if there is none."""
    if isinstance(value, _IMMUTABLE) or type(value).__name__ in _NAMED_IMMUTABLE or _is_librarys(value):
        return (value,)
    if depth > _MAX_DEPTH:
        return None
    if type(value) is list and value and all(type(each) is str for each in value):  # The names of arguments.
        return (list(value),)
    if isinstance(value, tuple | frozenset):
        return (value,) if all(_frozen(each, depth + 1) is not None for each in value) else None
    if type(value) is functools.partial:
        is_closed = _frozen((value.args, tuple(value.keywords.values())), depth + 1) is not None
        function = _frozen(value.func, depth + 1) if is_closed else None
        return function and (functools.partial(function[0], *value.args, **value.keywords),)
    return _frozen_function(value, depth) if type(value) is types.FunctionType else None


def _frozen_function(function: Any, depth: int, allowed: object = None) -> tuple[Any] | None:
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
    cells = [(each,) if each is allowed else _frozen(each, depth + 1) for each in values]
    scope = {name: _frozen(function.__globals__[name], depth + 1) for name in names}
    defaults = _frozen((function.__defaults__, tuple((function.__kwdefaults__ or {}).values())), depth + 1)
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
