"""Holds the rules that all the picklers share, and the further ones of those that send to a worker."""

from __future__ import annotations

import contextlib
import functools
import io
import marshal
import pickle
import sys
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle

from ..internals import torch_operators
from ..resolve import resolve
from . import reducers, stand_ins
from .ledger import Ledger, Singletons
from .origins import package_of
from .sharing import SCALARS, is_bound_to_process, standard_stream

Reference = Callable[[Any], object]
"""Gives the key of an object that travels another way, such as an array, and None for any other."""
_P = typing.TypeVar("_P", bound="Pickler")
BUILT_IN = SCALARS | {tuple, list, dict, set, frozenset}
LRU_CACHE = type(functools.cache(len))
_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
_TORCH_OPERATORS = ("OpOverload", "OpOverloadPacket")


class Deferred:
    """A call that is made when it is unpickled, and arrives as its result. `on_save` runs as it is pickled."""

    def __init__(self, function: Callable[..., Any], *args: Any, on_save: Callable[[], object] = tuple) -> None:
        self.reduced, self.on_save = (function, args), on_save


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """The base of all the picklers. It sends streams, operators and libraries' constants by name. Each is used once."""

    def __init__(self, singletons: Singletons) -> None:
        self._file, self._singletons = io.BytesIO(), singletons
        super().__init__(self._file, protocol=pickle.HIGHEST_PROTOCOL)

    def data(self) -> bytes:
        return self._file.getvalue()

    def run(self: _P, value: Any) -> _P:
        self.dump(value)
        return self

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Deferred:
            value.on_save()
            return value.reduced
        if isinstance(value, type | types.FunctionType):
            return super().reducer_override(value)
        if type(value) is types.CodeType:  # cloudpickle drops the file's name, by which Triton finds the source.
            return marshal.loads, (marshal.dumps(value, 2),)
        if (stream := standard_stream(value)) is not None:
            return resolve, (f"sys:{stream}",)
        if type(value).__name__ in _TORCH_OPERATORS:  # A copy of one recurses without end as it is unpickled.
            return resolve, (f"torch:ops.{value}",)
        if (path := self._singletons.path(value)) is not None:
            return resolve, (path,)
        if is_bound_to_process(value):
            raise pickle.PicklingError(f"cannot pickle {type(value).__name__!r} object")
        return NotImplemented


class Sender(Pickler):
    """The base of the two picklers of the caller's process. It applies the adapters' and the kit's own reducers."""

    def __init__(self, ledger: Ledger, reference: Reference) -> None:
        super().__init__(ledger.singletons)
        self._ledger, self._reference = ledger, reference
        self.latest: object = None
        """After an error, the object that caused it."""
        self.assigned = set(ledger.assigned)

    def leave_out(self, hazard: object) -> bool:
        """After an error, give up the variable that caused it, if the code may do without."""
        return False

    def persistent_id(self, value: object) -> object:
        self.latest = value
        if type(value) in BUILT_IN:
            return self._ledger.known(value)
        if (key := self._reference(value)) is not None:
            return (key,)
        return self._number(value)

    def reducer_override(self, value: Any) -> Any:
        if (reduced := self._ledger.reduce(value)) is not None:
            return reduced
        if (reduced := reducers.reduce(value, self._ledger.is_imported)) is not None:
            return reduced
        if type(value).__name__ in _TORCH_OPERATORS:
            definitions = torch_operators.named_by(str(value).split(".")[:2])
            return _operator, (str(value), definitions)
        if isinstance(value, types.ModuleType):
            return self._import(value)
        if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            self._ledger.packages.add(package_of(str(value.__module__)))
        return super().reducer_override(value)

    def _number(self, value: object) -> int | None:
        raise NotImplementedError

    def _import(self, module: types.ModuleType) -> tuple[Any, ...]:
        name = module.__name__
        package, _, rest = name.partition(".")
        self._ledger.packages.add(package)
        return resolve, (name if sys.modules.get(name) is module else f"{package}:{rest}",)

    def _function(
        self, fn: types.FunctionType, cells: Sequence[Deferred], names: Sequence[Deferred]
    ) -> tuple[Any, ...]:
        """What it refers to follows as its state, since functions may refer to each other."""
        attributes = {name: getattr(fn, name) for name in _FUNCTION_ATTRIBUTES}
        with contextlib.suppress(NameError):  # They are evaluated on demand from Python 3.14 on.
            attributes["__annotations__"] = fn.__annotations__
        steps = [Deferred(stand_ins.set_attributes, fn, each) for each in (attributes, dict(vars(fn)))]
        parts = fn.__code__, self._ledger.scope(fn.__globals__), fn.__closure__
        return stand_ins.make_function, parts, [*steps, *cells, *names], None, None, stand_ins.first


def cells_of(fn: types.FunctionType) -> Iterator[tuple[str, types.CellType, object]]:
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is empty.
            yield name, cell, cell.cell_contents


def _operator(name: str, definitions: object) -> Any:
    """An operator of `torch.ops`. The `definitions` only have to be unpickled first."""
    return resolve(f"torch:ops.{name}")
