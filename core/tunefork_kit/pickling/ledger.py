"""Keeps what the picklers of one `Packer` share: which objects have numbers, and which travel by value."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from tunefork._model.problem import Adapter

from ..internals import torch_operators
from . import stand_ins
from .origins import globals_of, is_registered, is_users, module_of, path_of
from .sharing import is_constant

_HEAP_TYPE = 1 << 9


class Scope:
    """Stands for a function's globals, which are its `vars`. It arrives as the module that has them."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.__dict__ = names


class Ledger:
    """Numbers the objects that a `Packer`'s pickles share. The packer makes one, and hands it to each pickler."""

    def __init__(self, adapters: Sequence[Adapter], hosts: frozenset[str], trusted: frozenset[str]) -> None:
        self.adapters, self.hosts, self.trusted = adapters, hosts, trusted
        self.table: dict[int, Any] = {}
        self.settled: set[int] = set()
        """The numbers that the first pickle defines."""
        self.kept: set[int] = set()
        """The ids of what cannot be pickled. Only this process has them in its table."""
        self.left_out: dict[Hashable, object] = {}
        """Variables that cannot be pickled and that may not be needed, each with its part that use changes, or None."""
        self.assigned: set[str] = set()
        """The attributes that the code sets."""
        self.packages: set[str] = set()
        """The installed packages that the pickles name."""
        self.described: set[str] = set()
        """The packages whose state the first pickle has."""
        self.with_state = True
        """Whether the state of installed packages goes along."""
        self.singletons = Singletons(self.is_users)
        self.by_name: dict[int, type] = {}
        """The classes that have been sent by their name, by `id`. The launches of a run all name the same few."""
        self._numbers: dict[int, int] = {}
        self._scopes: dict[int, Scope] = {}

    def number(self, value: object) -> int:
        self.table[self._numbers.setdefault(id(value), len(self.table))] = value
        return self._numbers[id(value)]

    def known(self, value: object) -> int | None:
        """Its number, if there is no need to define it."""
        number = self._numbers.get(id(value))
        return number if number in self.settled or id(value) in self.kept else None

    def keep(self, *values: object) -> None:
        for value in values:
            self.number(value)
            self.kept.add(id(value))
            self.by_name.pop(id(value), None)

    def settle(self, defined: Iterable[int], assigned: Iterable[str], described: Iterable[str]) -> None:
        """Take in what the first pickle holds, which later ones then need not repeat."""
        self.settled.update(defined)
        self.assigned.update(assigned)
        self.described.update(described)

    def scope(self, names: dict[str, Any]) -> Scope:
        return self._scopes.setdefault(id(names), Scope(names))

    def is_users(self, names: Mapping[str, Any]) -> bool:
        return stand_ins.is_stand_in(names) or is_users(names, self.trusted)

    def is_imported(self, names: Mapping[str, Any]) -> bool:
        """Whether they are the globals of a module that the other process imports."""
        return is_registered(names) and not self.is_users(names)

    def travels_by_value(self, value: Any) -> bool:
        """For a function or a class: whether the other process cannot, or must not, import it."""
        if isinstance(value, type) and not value.__flags__ & _HEAP_TYPE:
            return False
        module = module_of(value)
        return module is None or path_of(value) is None or self.is_users(vars(module))

    def reduce(self, value: object) -> tuple[Any, ...] | None:
        if torch_operators.is_operator(value):
            return torch_operators.reduce(value)
        return next(filter(None, (adapter.reduce(value) for adapter in self.adapters)), None)


class Singletons:
    """Finds the constants that installed modules hold, such as dtypes and sentinels. Code tests them with `is`."""

    def __init__(self, is_users: Callable[[Mapping[str, Any]], bool]) -> None:
        self._is_users = is_users
        self._paths: dict[str, dict[int, str]] = {}

    def path(self, value: object) -> str | None:
        """It is looked for in the module of its class, and in the packages above that."""
        home = str(type(value).__module__)
        parts = home.split(".")
        if type(value) is object:
            modules = list(sys.modules)
        else:
            modules = [".".join(parts[:end]) for end in range(len(parts), 0, -1)]
        key = "" if type(value) is object else home  # A bare sentinel may be anywhere, so those share one index.
        if key not in self._paths:
            scopes = [globals_of(sys.modules.get(name)) for name in reversed(modules)]
            self._paths[key] = {
                id(item): f"{scope['__name__']}:{name}"
                for scope in scopes
                if key or object in map(type, list(scope.values()))
                if is_registered(scope) and not self._is_users(scope)
                for name, item in list(scope.items())
                if key or type(item) is object
            }
        path = self._paths[key].get(id(value))
        return path if path and is_constant(value) else None
