"""A digest of any value, functions included, that is the same in every process and ignores where code stands."""

from __future__ import annotations

import dis
import hashlib
import sys
import types
from collections.abc import Iterator
from typing import Any

from ._adapters import Adapter
from ._errors import TuneforkError, describe
from ._registry import installed

MAX_PARTS = 500_000
MAX_DEPTH = 100
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
# Other special methods are often generated, and some of those hold a hash that differs between processes.
_SPECIAL_METHODS = ("__call__", "__init__", "__getitem__", "__getattr__")


class Unidentifiable(TuneforkError):
    """There is no telling whether a value is the same as one in the store."""


def digest(value: object) -> str:
    """It covers the code of functions, and all that they refer to. Of an array it covers only the shape and dtype."""
    try:
        return short_hash(_Walk().text(value, 0))
    except Unidentifiable:
        raise
    except Exception as error:
        raise Unidentifiable(f"it could not be inspected: {describe(error)}") from error


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def is_array(value: object) -> bool:
    return hasattr(value, "dtype") and getattr(value, "shape", None) is not None and not isinstance(value, type)


class _Walk:
    def __init__(self) -> None:
        self._adapters = list(installed(Adapter).values())
        # Each value is kept, so that its id is not used again.
        self._known: dict[int, tuple[object, str]] = {}
        self._count = 0

    def text(self, value: Any, depth: int) -> str:
        self._count += 1
        if self._count > MAX_PARTS or depth > MAX_DEPTH:
            raise Unidentifiable(f"it refers to over {MAX_PARTS:,} objects, or to some over {MAX_DEPTH} levels deep")
        if type(value) in _PLAIN:
            return hex(value) if type(value) is int else repr(value)
        if id(value) not in self._known:
            self._known[id(value)] = (value, "a cycle")
            texts = [self.text(part, depth + 1) for part in self._parts(value)]
            if type(value) in (set, frozenset):
                texts.sort()
            self._known[id(value)] = (value, short_hash(",".join(texts)))
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (tuple, list, set, frozenset):
            return [kind.__name__, *value]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *(part for item in value.items() for part in item)]
        if hasattr(kind, "__tunefork_identity__"):
            return [kind.__qualname__, value.__tunefork_identity__()]
        for adapter in self._adapters:
            if (essence := adapter.identify(value)) is not None:
                return [essence]
        if isinstance(value, types.FunctionType):
            return _function_parts(value)
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, types.ModuleType):
            return [value.__name__, _release(value.__name__)]
        if isinstance(value, type):
            return _class_parts(value)
        if isinstance(value, staticmethod | classmethod | property):
            return [value.fget if isinstance(value, property) else value.__func__]
        if is_array(value) and not (kind.__module__ == "numpy" and value.shape == ()):
            return [tuple(value.shape), str(value.dtype)]
        return _object_parts(value)


def _release(module: str | None) -> str | None:
    """The version of an installed library, which stands for all its code. None for the user's own code."""
    package = (module or "").partition(".")[0]
    top = vars(sys.modules[package]) if package in sys.modules else {}
    if package in ("tunefork", *sys.stdlib_module_names) and package != "__main__":
        return "built in"
    return str(top["__version__"]) if "__version__" in top and "-packages" in str(top.get("__file__")) else None


def _function_parts(fn: types.FunctionType) -> list[Any]:
    cells = [cell.cell_contents for cell in fn.__closure__ or () if cell != types.CellType()]
    own = [fn.__code__, fn.__defaults__, fn.__kwdefaults__]
    if release := _release(fn.__globals__.get("__name__")):
        # A library's decorator closes over its own changing state too.
        return [release, fn.__code__, getattr(fn, "__wrapped__", None) or cells]
    codes = list(_codes(fn.__code__))
    loads = (step for code in codes for step in dis.get_instructions(code))
    names = {step.argval for step in loads if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    attributes = sorted({name for code in codes for name in code.co_names})
    used = [fn.__globals__[name] for name in sorted(names) if name in fn.__globals__]
    return [*own, *(_used_part(value, attributes, ()) for value in (*cells, *used))]


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _used_part(value: Any, attributes: list[str], inside: tuple[Any, ...]) -> Any:
    """Of the user's own module, the attributes that a function names."""
    if not isinstance(value, types.ModuleType) or _release(value.__name__) or value in inside:
        return value
    members = vars(value)
    return {name: _used_part(members[name], attributes, (*inside, value)) for name in attributes if name in members}


def _class_parts(cls: type) -> list[Any]:
    if release := _release(cls.__module__):
        return [cls.__module__, cls.__qualname__, release]
    kinds = (types.FunctionType, staticmethod, classmethod, property, tuple, *_PLAIN)
    members = {
        name: member
        for name, member in vars(cls).items()
        if name in _SPECIAL_METHODS or not name.startswith("_") or (isinstance(member, kinds) and name[:2] != "__")
    }
    return [cls.__qualname__, cls.__bases__, members]


def _object_parts(value: Any) -> list[Any]:
    wrapped = getattr(value, "__dict__", {}).get("__wrapped__")
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # A lock, a file, or a function from a C library.
        text = repr(value)
        name = text if " at 0x" not in text else getattr(value, "__name__", None)
        if name is None and callable(value):
            raise Unidentifiable(f"it refers to a {type(value).__name__}, whose code cannot be read") from None
        return [type(value), name]
    if isinstance(reduced, str):
        return [type(value), reduced, wrapped]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
