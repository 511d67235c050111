"""Copies of objects that pickle refuses or copies only in part. Each is described as `__reduce__` would describe it."""

from __future__ import annotations

import contextvars
import ctypes
import functools
import operator
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from ..resolve import resolve
from .origins import globals_of
from .stand_ins import set_attributes

_LOCKS = {type(threading.Lock()): "threading:Lock", type(threading.RLock()): "threading:RLock"}
# Each module whose functions are the methods of one generator, and where it keeps that.
_GENERATORS = {"random": ("random", "_inst"), "numpy.random": ("numpy.random.mtrand", "_rand")}


def reduce(value: Any, is_imported: Callable[[Mapping[str, Any]], bool]) -> tuple[Any, ...] | None:
    """How to make a copy of `value`, or None. `is_imported` tells the globals of a module that is not copied."""
    kind = type(value)
    if kind in _LOCKS:  # It guards copies, which none of the program's threads can reach.
        return _call, (_LOCKS[kind],)
    if kind is weakref.ref or kind is _StrongReference:
        return _reference_to, (value(),)
    if kind is contextvars.ContextVar:
        return _variable(value, is_imported)
    if kind in (ctypes.CDLL, ctypes.PyDLL):
        return _library(value)
    if issubclass(kind, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return _foreign_function(value)
    if kind in (types.MethodType, types.BuiltinMethodType):
        return _draw(value)
    return _tensor_with_gradient(value)


def _call(path: str, /, *args: Any, **kwargs: Any) -> Any:
    return resolve(path)(*args, **kwargs)


class _StrongReference(weakref.ref[Any]):
    """The copy of a weak reference. It keeps its referent alive, as the referent's owner may not have been copied."""

    referent: object


def _reference_to(referent: object) -> weakref.ref[Any]:
    if referent is None:
        return weakref.ref(set[object]())
    reference = _StrongReference(referent)
    reference.referent = referent
    return reference


def _variable(
    variable: contextvars.ContextVar[Any], is_imported: Callable[[Mapping[str, Any]], bool]
) -> tuple[Any, ...]:
    for names in map(globals_of, list(sys.modules.values())):
        if id(variable) in map(id, list(names.values())) and is_imported(names):
            raise pickle.PicklingError(f"{names['__name__']} would not see a copy of its variable {variable.name}")
    try:
        default = {"default": contextvars.Context().run(variable.get)}
    except LookupError:
        default = {}
    make = functools.partial(_call, "contextvars:ContextVar", **default)
    if variable not in contextvars.copy_context():
        return make, (variable.name,)
    return make, (variable.name,), [variable.get()], None, None, _set_variable


def _set_variable(variable: contextvars.ContextVar[Any], state: list[Any]) -> None:
    variable.set(state[0])


def _library(library: Any) -> tuple[Any, ...]:
    """It is loaded again by its path. Its functions follow, as they hold the signatures that the program declared."""
    own = ("_name", "_handle", "_FuncPtr")
    attributes = {name: each for name, each in vars(library).items() if name not in own}
    use_errno = bool(library._FuncPtr._flags_ & ctypes._FUNCFLAG_USE_ERRNO)  # type: ignore[attr-defined]
    return type(library), (library._name, ctypes.DEFAULT_MODE, None, use_errno), attributes, None, None, set_attributes


def _foreign_function(function: Any) -> tuple[Any, ...] | None:
    """A function of a library, by its name. A callback or a bare address has none, and cannot be copied."""
    library = (function._objects or {}).get("0")
    if not isinstance(library, ctypes.CDLL) or not hasattr(function, "__name__"):
        return None
    signature = {"restype": _c_type(function.restype)}
    if function.argtypes is not None:
        signature["argtypes"] = [_c_type(each) for each in function.argtypes]
    if function.errcheck is not None:
        signature["errcheck"] = function.errcheck
    return operator.getitem, (library, function.__name__), signature, None, None, set_attributes


class _DerivedType:
    """Arrives as a pointer or array type of ctypes, which no module has by name."""

    def __init__(self, make: Callable[..., Any], *parts: Any) -> None:
        self._reduced = make, parts

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _c_type(kind: Any) -> Any:
    bases = getattr(kind, "__bases__", ())
    if ctypes._Pointer in bases:
        return _DerivedType(_call, "ctypes:POINTER", _c_type(kind._type_))
    return _DerivedType(operator.mul, _c_type(kind._type_), kind._length_) if ctypes.Array in bases else kind


def _draw(method: Any) -> tuple[Any, ...] | None:
    """After `from numpy.random import permutation`, the copy draws from the generator that is seeded for each run."""
    for module, (home, name) in _GENERATORS.items():
        names = globals_of(sys.modules.get(home))
        if name in names and method.__self__ is names[name] and hasattr(sys.modules[module], method.__name__):
            return functools.partial, (_call, f"{module}:{method.__name__}")
    return None


def _tensor_with_gradient(value: Any) -> tuple[Any, ...] | None:
    """torch's own pickle has a tensor's attributes, but not its gradient."""
    tensor = globals_of(sys.modules.get("torch")).get("Tensor")
    if tensor is None or not issubclass(type(value), tensor) or not value.is_leaf or value.grad is None:
        return None
    reduced = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    return (*reduced, {"grad": value.grad}, None, None, set_attributes) if len(reduced) == 2 else None
