"""Pickles values, which name code by its number: arguments on their way to a worker, and replies on their way back."""

from __future__ import annotations

import types
from collections.abc import Mapping
from typing import Any

from ..resolve import resolve
from . import stand_ins
from .ledger import Ledger, Scope, Singletons
from .origins import is_users, module_of, path_of
from .pickler import BUILT_IN, LRU_CACHE, Deferred, Pickler, Reference, Sender, cells_of
from .sharing import is_constant


class ValuePickler(Sender):
    """Pickles what is fresh for each run, and lists in `wanted` the code that it has to come with."""

    def __init__(self, ledger: Ledger, reference: Reference, surveying: bool = False) -> None:
        super().__init__(ledger, reference)
        self._surveying = surveying
        self.wanted: list[Any] = []

    def persistent_id(self, value: object) -> object:
        return None if id(value) in self._ledger.by_name else super().persistent_id(value)

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._ledger.by_name:
            return NotImplemented
        if type(value) is types.CellType:
            return types.CellType, ()
        if type(value) is types.FunctionType and self._ledger.travels_by_value(value):
            # A closure's variables are part of the argument. A twin that has none brings the globals along.
            if self._surveying or self._ledger.known(value.__code__) is None:
                empty = tuple(types.CellType() for _ in value.__closure__ or ())
                self.wanted.append(types.FunctionType(value.__code__, value.__globals__, None, None, empty))
            cells = [Deferred(stand_ins.bind, cell, name, item) for name, cell, item in cells_of(value)]
            return self._function(value, cells, ())
        if (reduced := super().reducer_override(value)) is NotImplemented and isinstance(value, type):
            self._ledger.by_name[id(value)] = value
        return reduced

    def _number(self, value: object) -> int | None:
        number = self._ledger.known(value)
        if number is None and self._is_shared(value):
            self.wanted.append(value)
            return self._ledger.number(value)
        return number

    def _is_shared(self, value: Any) -> bool:
        ledger = self._ledger
        if isinstance(value, type | types.FunctionType):
            return not getattr(value, "__closure__", None) and ledger.travels_by_value(value)
        if isinstance(value, types.ModuleType):
            return ledger.is_users(vars(value))
        if type(value) in (Scope, object, LRU_CACHE) or (callable(value) and ledger.reduce(value) is not None):
            return True
        # What the code assigns to is known only after the survey.
        if self._surveying:
            return False
        home = module_of(type(value))
        if home is None or not ledger.is_users(vars(home)):
            return False
        return any(value is each for each in list(vars(home).values())) and is_constant(value, self.assigned)


class ReplyPickler(Pickler):
    """Pickles a worker's reply, and refers by number to what the table has.

    To unpickle one of the caller's classes by value would set its attributes anew.
    """

    def __init__(self, table: Mapping[int, Any], reference: Reference) -> None:
        super().__init__(Singletons(lambda names: stand_ins.is_stand_in(names) or is_users(names, ())))
        self._reference = reference
        self._numbers = {id(value): number for number, value in table.items()}

    def persistent_id(self, value: object) -> object:
        if type(value) in BUILT_IN:
            return None
        if (key := self._reference(value)) is not None:
            return (key,)
        return self._numbers.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__" and (path := path_of(value)):
            return resolve, (path,)
        return super().reducer_override(value)
