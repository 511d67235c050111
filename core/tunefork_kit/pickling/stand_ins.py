"""The receiving side of a `Packer`: stand-ins for the user's modules, and the functions that live in them."""

from __future__ import annotations

import builtins
import functools
import importlib.abc
import importlib.machinery
import io
import pickle
import sys
import types
from collections.abc import Callable, Collection, Mapping, MutableMapping, Sequence
from typing import Any

from tunefork._system.packages import own_packages

from .origins import is_users

Table = MutableMapping[int, Any]
"""What the pickles of one `Packer` share, by number: functions, classes, modules and constants."""


class NotSent(Exception):
    """Code needs something that stayed in the caller's process.

    It is no `AttributeError` or `ImportError`, which the code might take for an answer and go on.
    """


class Unpacker(pickle.Unpickler):
    """Opens the pickles of one `Packer`. It fills an empty table from the first, and the others need that table.

    With the packer's own table it defines nothing, so the result has the caller's very classes and functions.
    `resolve` is the inverse of the `reference` that the value was packed with.
    """

    def __init__(self, data: bytes, table: Table, resolve: Callable[[Any], Any]) -> None:
        self._file = io.BytesIO(data)
        super().__init__(self._file)
        self._table, self._resolve = table, resolve

    def unpack(self, anew: bool = False) -> Any:
        """With `anew`, what the pickle defines replaces what the table has."""
        numbers, size = pickle.load(self._file)
        end = self._file.tell() + size
        if anew or not all(number in self._table for number in numbers):
            while self._file.tell() < end:
                defined = self.load()
            self._table.update({each: value for each, value in defined.items() if anew or each not in self._table})
        # The value was pickled with a memo of its own.
        self._file.seek(end)
        return type(self)(self._file.read(), self._table, self._resolve).load()

    def persistent_load(self, key: Any) -> Any:
        return self._table[key] if isinstance(key, int) else self._resolve(key[0])


def stand_in(header: Mapping[str, Any], names: Collection[str], importable: bool, parent: object) -> types.ModuleType:
    """An empty module in place of one of the user's, which has `names`. Its `parent` only has to be made first."""
    module = types.ModuleType(header.get("__name__", "<unnamed>"))
    vars(module).update(header, __builtins__=builtins)
    vars(module).setdefault("__getattr__", functools.partial(_missing, module.__name__, names))
    present = sys.modules.get(module.__name__)
    if importable and (present is None or module.__name__ == "__main__" or is_stand_in(vars(present))):
        sys.modules[module.__name__] = module
    return module


def is_stand_in(scope: Mapping[str, Any]) -> bool:
    return getattr(scope.get("__getattr__"), "func", None) is _missing


def _missing(module: str, names: Collection[str], name: str) -> Any:
    if name in names:
        raise NotSent(f"{module}.{name} did not travel to the worker")
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def make_function(code: types.CodeType, module: object, cells: tuple[types.CellType, ...] | None) -> types.FunctionType:
    return types.FunctionType(code, vars(module), None, None, cells)


def set_attributes(owner: object, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def bind(owner: Any, name: str, value: object) -> None:
    """Set a global of a module, or the content of a cell."""
    if isinstance(owner, types.CellType):
        owner.cell_contents = value
    else:
        vars(owner)[name] = value


def first(value: object, *_: object) -> object:
    """The other arguments are there for what unpickling them does."""
    return value


def cached(function: Callable[..., Any], parameters: Mapping[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def forbid_users_modules(trusted: Collection[str] = ()) -> None:
    """From now on, an import that would run one of the user's modules in this process raises `NotSent`."""
    sys.meta_path.insert(0, _Guard({*own_packages(), *trusted}))


class _Guard(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """An import hook that lets the user's modules be found, and raises `NotSent` when one is to be run."""

    def __init__(self, trusted: Collection[str]) -> None:
        self._trusted = trusted

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        later = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.has_location and is_users({"__name__": name, "__file__": spec.origin}, self._trusted):
            spec.loader = self  # Only to ask whether a module exists is harmless.
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        raise NotSent(f"the module {module.__name__} is yours, and was not imported before the call")
