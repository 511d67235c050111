"""Reads what a program has set in installed packages, and sets the same in a process that has imported them afresh.

Nobody knows what a module held when it was imported. So all that looks like a setting is read, and the other process
sets what differs from its own.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import functools
import importlib
import pickle
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tunefork._boot._tunefork_imports import after_import

from ..resolve import resolve
from .bytecode import is_made_on_first_use
from .origins import globals_of, module_of, package_of, path_of
from .sharing import SCALARS
from .stand_ins import NotSent

# Beyond these it is data or machinery, and no setting.
_MAX_ITEMS, _MAX_DEPTH, _MAX_TEXT = 256, 4, 4096
_SEQUENCES = (list, tuple, set, frozenset)
# The standard library's classes that programs keep settings in.
_BAGS = ("SimpleNamespace", "Namespace", "_local")
_ABSENT = object()


class _Snapshot(NamedTuple):
    """Describes a value other than a scalar, so that another process can set or build the same."""

    how: str
    """One of "as is", "named", "items", "dict", "object", "class", "variable" and "opaque"."""
    what: Any
    """The value, its import path, or its type's."""
    parts: Any = None
    whole: bool = True
    """Whether the value can be built from this snapshot."""


_OPAQUE = _Snapshot("opaque", None, None, False)


def read(
    packages: Collection[str],
    named: Mapping[types.ModuleType, Collection[str]],
    hosts: Collection[str],
    trusted: Collection[str],
    is_users: Callable[[Mapping[str, Any]], bool],
) -> tuple[list[str], list[tuple[str, dict[str, Any], bool]]]:
    """The argument for `load`, and those for each call of `apply`, to give `packages` the state that they have here.

    The packages that they use count too. The standard library and the `trusted` packages keep much that holds only for
    one process, so of those it is the `named` attributes alone, and in `hosts` the patches and the settings modules.
    """
    reader, loaded = _Reader(is_users), collections.defaultdict(list)
    for name, module in list(sys.modules.items()):
        # A module that is loaded lazily has a `__getattribute__` until its first use, and no state.
        if globals_of(module).get("__name__") == name and "__getattribute__" not in _overrides(module):
            loaded[package_of(name)].append(module)
    imports, states, done = [], [], set[str]()
    reader.packages.update(packages)
    while fresh := sorted(reader.packages - done):
        done.update(fresh)
        for package in fresh:
            direct = package in packages
            if package in hosts and direct:
                states += [
                    (each.__name__, reader.patches(each) | reader.entries(each), False) for each in loaded[package]
                ]
            elif package not in trusted and package not in sys.stdlib_module_names:
                modules = [each for each in loaded[package] if not is_users(vars(each))]
                imports += [each.__name__ for each in modules if direct]
                states += [(each.__name__, reader.everything(each), direct) for each in modules]
    for module, names in named.items():
        if (package := package_of(module.__name__)) in trusted or package in sys.stdlib_module_names:
            states.append((module.__name__, reader.named(module, names), False))
    return imports, [each for each in states if each[1]]


class _Reader:
    """Takes snapshots of the state of modules. `is_users` says whether a module's globals are the user's."""

    def __init__(self, is_users: Callable[[Mapping[str, Any]], bool]) -> None:
        self._is_users = is_users
        self._snapshots: dict[int, _Snapshot] = {}
        self._verdicts: dict[int, bool] = {}
        self.packages: set[str] = set()
        """The packages that the modules read so far refer to."""

    def everything(self, module: types.ModuleType) -> dict[str, Any]:
        """Flags, settings objects, registries, and functions that were put in the place of others."""
        return self._members(vars(module), module.__name__, 0)

    def named(self, module: types.ModuleType, names: Collection[str]) -> dict[str, Any]:
        """Only the given attributes, and of those only what can be built whole."""
        found = self._members({name: value for name, value in vars(module).copy().items() if name in names}, "", 0)
        return {
            name: snapshot
            for name, snapshot in found.items()
            if _is_whole(snapshot) and getattr(snapshot, "how", "") != "object"
        }

    def patches(self, module: types.ModuleType) -> dict[str, Any]:
        """Only the user's functions, in a module and in its classes."""
        found = self._users_functions(vars(module))
        for name, value in vars(module).copy().items():
            at_home = issubclass(type(value), type) and vars(value).get("__module__") == module.__name__
            if at_home and (methods := self._users_functions(vars(value))):
                found[name] = _Snapshot("class", None, methods, False)
        return found

    def entries(self, module: types.ModuleType) -> dict[str, Any]:
        """The settings of one of torch's `config` modules, which keeps them out of its globals."""
        with contextlib.suppress(Exception):
            if hasattr(type(module), "get_config_copy"):
                return {name: value for name, value in module.get_config_copy().items() if type(value) in SCALARS}
        return {}

    def _users_functions(self, members: Mapping[str, Any]) -> dict[str, Any]:
        functions = [item for item in list(members.items()) if type(item[1]) is types.FunctionType]
        return {name: _Snapshot("as is", value) for name, value in functions if self._is_users_code(value)}

    def _is_users_code(self, value: Any) -> bool:
        if type(value) is types.FunctionType:
            scope = value.__globals__
            if value.__code__.co_filename.startswith("<") and scope.get("__name__") != "__main__":
                return False  # A library generated it, as dataclasses and namedtuple do.
        else:
            scope = getattr(module_of(value if issubclass(type(value), type) else type(value)), "__dict__", {})
        if scope and id(scope) not in self._verdicts:
            self._verdicts[id(scope)] = self._is_users(scope)
        return bool(scope) and self._verdicts[id(scope)]

    def _members(self, members: Mapping[str, Any], home: str, depth: int) -> dict[str, Any]:
        """The attributes of a module or a class, less what its source put there."""
        found = {}
        for name, value in list(members.items()):
            kind = type(value)
            if not isinstance(name, str) or name.startswith("__"):
                if kind is types.FunctionType and self._is_users_code(value):
                    found[name] = _Snapshot("as is", value)
            elif issubclass(kind, types.ModuleType):
                self.packages.add(package_of(globals_of(value).get("__name__", "")))
            elif _is_definition(value) and value.__name__ == name and not self._is_users_code(value):
                self.packages.add(package_of(str(value.__module__)))
                if issubclass(kind, type) and value.__module__ == home and not issubclass(value, enum.Enum):
                    found[name] = _Snapshot("class", None, self._members(vars(value), "", depth + 1), False)
            elif not hasattr(kind, "__get__") or kind is types.FunctionType:
                found[name] = self._snapshot(value, depth)
        return found

    def _snapshot(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in SCALARS and (kind not in (str, bytes) or len(value) <= _MAX_TEXT):
            return value
        if id(value) not in self._snapshots and depth < _MAX_DEPTH:
            self._snapshots[id(value)] = _OPAQUE
            with contextlib.suppress(Exception):
                self._snapshots[id(value)] = self._describe(value, depth + 1) or _OPAQUE
        return self._snapshots.get(id(value), _OPAQUE)

    def _describe(self, value: Any, depth: int) -> _Snapshot | None:
        kind: Any = type(value)
        if self._is_users_code(value):
            return _Snapshot("as is", value)
        if _is_definition(value):
            return _Snapshot("named", path) if (path := path_of(value)) else None
        if issubclass(kind, enum.Enum):
            return _Snapshot("named", f"{path}.{value.name}") if (path := path_of(kind)) else None
        if kind is functools.partial:
            given = [self._snapshot(item, depth) for item in (*value.args, *value.keywords.values())]
            return _Snapshot("as is", value) if _is_definition(value.func) and all(map(_is_whole, given)) else None
        if kind is contextvars.ContextVar:
            return _Snapshot("variable", None, self._snapshot(value.get(), depth), False)
        if kind.__name__ in ("Tensor", "ndarray"):
            is_small = str(getattr(value, "device", "cpu")) == "cpu" and value.nbytes <= _MAX_TEXT
            return _Snapshot("as is", value) if is_small and pickle.dumps(value) else None
        if kind in _SEQUENCES and len(value) <= _MAX_ITEMS:
            parts = [self._snapshot(item, depth) for item in value]
            return _Snapshot("items", kind, parts) if all(map(_is_whole, parts)) else None
        if issubclass(kind, dict) and len(value) <= _MAX_ITEMS:
            entries = {key: self._snapshot(item, depth) for key, item in dict.items(value) if type(key) in SCALARS}
            whole = kind is dict and len(entries) == len(value) and all(map(_is_whole, entries.values()))
            return _Snapshot("dict", None, entries, whole)
        if issubclass(kind, (*_SEQUENCES, dict, str, bytes, types.ModuleType)) or kind.__module__ == "typing":
            return None
        slots = [name for name, each in vars(kind).items() if type(each) is types.MemberDescriptorType]
        if not hasattr(value, "__dict__") and "__slots__" not in vars(kind):  # A dtype or a device, say.
            # The inherited `__reduce__` gives no name, and aborts the process for a class of pybind11's.
            by_value = kind.__hash__ not in (None, object.__hash__) or (
                kind.__reduce__ is not object.__reduce__ and isinstance(value.__reduce__(), str)
            )
            return _Snapshot("as is", value) if by_value and len(pickle.dumps(value)) <= _MAX_ITEMS else None
        if package_of(kind.__module__) in sys.stdlib_module_names and kind.__name__ not in _BAGS:
            return _Snapshot("as is", value) if kind.__module__.startswith("pathlib") else None
        state = {**getattr(value, "__dict__", {}), **{name: getattr(value, name, None) for name in slots}}
        attributes = {name: self._snapshot(item, depth) for name, item in state.items() if name != "__weakref__"}
        plain = kind.__new__ is object.__new__ or kind.__name__ in _BAGS
        whole = plain and not hasattr(kind, "__del__") and all(map(_is_whole, attributes.values()))
        return _Snapshot("object", path_of(kind), attributes, whole and path_of(kind) is not None)


def _overrides(module: object) -> Collection[str]:
    return () if type(module) is types.ModuleType else vars(type(module))


def _is_definition(value: object) -> bool:
    return issubclass(type(value), type | types.FunctionType | types.BuiltinFunctionType)


def _is_whole(snapshot: object) -> bool:
    return not isinstance(snapshot, _Snapshot) or snapshot.whole


def load(modules: Collection[str]) -> None:
    """Import what the caller has imported of a package, as a module may register things in another."""
    for name in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def apply(name: str, state: Mapping[str, Any], strict: bool) -> None:
    """Set a module's state, now or once it is imported. With `strict`, what cannot be set raises `NotSent`."""
    if name not in sys.modules:
        after_import(name, lambda: apply(name, state, False))
        return
    module = sys.modules[name]
    for key, snapshot in state.items():
        present = vars(module).get(key, _ABSENT)
        if present is _ABSENT and type(module) is not types.ModuleType:
            present = getattr(module, key, _ABSENT)
        lacking = present is None and not _is_whole(snapshot)
        flipped = key.startswith("_") and not isinstance(snapshot, _Snapshot) and not _same(present, snapshot)
        # A handle, or a flag that says that one was made, holds only in the process that made it.
        if (lacking or flipped) and is_made_on_first_use(key, _codes(vars(module)), lacking):
            continue
        if lacking and strict:
            raise NotSent(f"{name}.{key} was set to something that cannot travel to the worker")
        _update(present, snapshot, functools.partial(setattr, module, key))


def _update(present: Any, snapshot: Any, replace: Callable[[Any], object]) -> None:
    """Change a container or an object in place, as other modules may have imported it."""
    how = snapshot.how if isinstance(snapshot, _Snapshot) else "scalar"
    with contextlib.suppress(Exception):  # It is read-only, and so the program has not set it either.
        if how == "dict" and isinstance(present, dict):
            for key, part in snapshot.parts.items():
                _update(dict.get(present, key, _ABSENT), part, functools.partial(present.__setitem__, key))
            for key in present.keys() - snapshot.parts.keys() if snapshot.whole else ():
                del present[key]
        elif (how == "class" and isinstance(present, type)) or (
            how == "object" and path_of(type(present)) == snapshot.what
        ):
            assign = setattr if how == "class" else _set_directly
            for key, part in snapshot.parts.items():
                own = getattr(present, "__dict__", {})
                earlier = own[key] if key in own else _ABSENT if how == "class" else getattr(present, key, _ABSENT)
                _update(earlier, part, functools.partial(assign, present, key))
        elif how == "variable":
            _update(present.get(_ABSENT), snapshot.parts, present.set)
        elif _is_whole(snapshot) and not _same(present, value := _build(snapshot)):
            if type(present) is type(value) and isinstance(present, list | set):
                present.clear()
                refill = present.extend if isinstance(present, list) else present.update
                refill(value)
            else:
                replace(value)


def _build(snapshot: Any) -> Any:
    if not isinstance(snapshot, _Snapshot):
        return snapshot
    if snapshot.how == "named":
        return resolve(snapshot.what)
    if snapshot.how == "items":
        return snapshot.what(map(_build, snapshot.parts))
    if snapshot.how == "dict":
        return {key: _build(part) for key, part in snapshot.parts.items()}
    if snapshot.how == "object":
        kind = resolve(snapshot.what)
        made = kind.__new__(kind)
        for key, part in snapshot.parts.items():
            _set_directly(made, key, _build(part))
        return made
    return snapshot.what


def _set_directly(owner: object, name: str, value: object) -> None:
    """As it was read: past any `__setattr__` of its class."""
    if hasattr(owner, "__dict__") and not isinstance(getattr(type(owner), name, None), types.MemberDescriptorType):
        vars(owner)[name] = value
    else:
        object.__setattr__(owner, name, value)


def _same(first: Any, second: Any) -> bool:
    """Objects inside sequences count as the same if their attributes are, so that equal ones are not replaced."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if hasattr(first, "shape") and hasattr(first, "tolist"):
        return bool(first.dtype == second.dtype and first.tolist() == second.tolist())
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_same(first[key], second[key]) for key in first)
    if hasattr(first, "__dict__") and not _is_definition(first) and not isinstance(first, functools.partial):
        return _same(vars(first), vars(second))
    return bool(first == second)


def _codes(members: Mapping[str, Any]) -> Iterator[types.CodeType]:
    for value in list(members.values()):
        for each in list(vars(value).values()) if isinstance(value, type) else [value]:
            if isinstance(each, types.FunctionType):
                yield each.__code__
