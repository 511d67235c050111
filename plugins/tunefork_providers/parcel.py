"""How a call travels to a worker: pickled, with each array replaced by its slot in the arena.

These pickles only ever pass between a process and its own workers.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from tunefork import Adapter, Problem, UsageError, installed

from .layout import Empty, Layout, Slot, describe_array

_MAX_KEPT = 200
_PLAIN = frozenset([str, int, float, bool, type(None), tuple, dict])


class Parcel:
    """A problem's function and arguments, packed."""

    def __init__(self, problem: Problem, fn: Any, subclasses: bool = False, reached: Mapping[str, Any] = {}) -> None:
        self._adapters = list(installed(Adapter).values())
        self.kept: dict[int, Any] = {}
        """What cannot be pickled, by id. Only this process can unpack a call that has any."""
        self.obstacle: str | None = None
        place = problem.device.place
        arrays: dict[str, Any] = {}
        for name, value in problem.arguments.items():
            found: dict[int, Any] = {}

            def collect(item: object, found: dict[int, Any] = found) -> object:
                return describe_array(item, place, subclasses) and id(found.setdefault(id(item), item))

            self._pack_leniently(f"the argument {name}", value, collect)
            alone = id(value) in found
            arrays.update({name if alone else f"{name}[{i}]": item for i, item in enumerate(found.values())})
        arrays.update(reached)
        self.layout = Layout.plan(arrays.values(), place, subclasses, problem.whole_storages)
        self.slots: dict[str, Slot] = {}
        """By the argument's name. The arrays inside an argument are numbered, as in `pair[1]`."""
        for name, array in arrays.items():
            if (slot := self.layout.locate(array)) is not None and slot not in self.slots.values():
                self.slots[name] = slot
        self.names = tuple(problem.arguments)
        self.call = self.pack((problem.args, dict(problem.kwargs)))
        self.fn = self._pack_leniently(problem.name, fn, self._reference)

    def pack(self, value: object, arena: int | None = None) -> bytes:
        """With the arena's address, it may hold views of the copies as well."""
        if arena is None:
            return _dumps(value, self._reference, self._adapters)
        moved = self.layout.moved_to(arena)
        return _dumps(value, lambda item: moved.locate(item) or self._reference(item), self._adapters)

    def _reference(self, value: object) -> object:
        return id(value) if id(value) in self.kept else self.layout.locate(value) or Empty.of(value)

    def _pack_leniently(self, what: str, value: object, reference: Callable[[object], object]) -> bytes:
        """Keep each part that cannot be pickled, and only that part: the arrays around it must still be copied."""
        latest = value

        def watch(item: object) -> object:
            nonlocal latest
            latest = item
            return id(item) if id(item) in self.kept else reference(item)

        while True:
            try:
                return _dumps(value, watch, self._adapters)
            except Exception as error:
                holds_arrays = any(hasattr(item, "dtype") for item in getattr(latest, "__dict__", {}).values())
                if holds_arrays or id(latest) in self.kept or len(self.kept) >= _MAX_KEPT:
                    raise UsageError(f"{what} cannot be copied, so tuning could change it: {error}") from None
                self.kept[id(latest)] = latest
                self.obstacle = self.obstacle or f"{what} cannot be sent to a worker ({error})"


def unpack(data: bytes, view: Callable[[Slot], Any], kept: Mapping[int, Any], with_torch: bool = True) -> Any:
    return _Unpickler(data, view, kept, with_torch).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, view: Callable[[Slot], Any], kept: Mapping[int, Any], with_torch: bool) -> None:
        super().__init__(io.BytesIO(data))
        self._view, self._kept, self._with_torch = view, kept, with_torch
        self._views: dict[Slot, Any] = {}

    def persistent_load(self, key: Any) -> Any:
        if isinstance(key, Empty):
            return key.make(self._with_torch)
        if not isinstance(key, Slot):
            return self._kept[key]
        if key not in self._views:
            self._views[key] = self._view(key)
        return self._views[key]

    def find_class(self, module: str, name: str) -> Any:
        # A tensor descriptor holds a torch.Size, and a reinterpreted tensor holds a torch.device.
        if not self._with_torch and (module, name) in (("torch", "Size"), ("torch", "device")):
            return tuple if name == "Size" else lambda *parts: ":".join(map(str, parts))
        return super().find_class(module, name)


def fingerprints(names: Sequence[str], values: Sequence[Any]) -> dict[str, bytes]:
    """The state of each argument that is not an array, to tell later whether a call changed it."""
    states = {}
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, int | float | str | bytes) and not hasattr(value, "dtype"):
            with contextlib.suppress(Exception):
                states[name] = _dumps(value, lambda item: id(item) if hasattr(item, "dtype") else None, (), fast=True)
    return states


def pack_outputs(outputs: Mapping[str, Any]) -> bytes:
    """Outputs by value. One that cannot be pickled, such as a generator, is left out."""
    packed = {}
    for name, value in outputs.items():
        with contextlib.suppress(Exception):
            packed[name] = _dumps(value, _tensor_bytes, ())
    return pickle.dumps(packed)


def unpack_outputs(data: bytes) -> dict[str, Any]:
    return {name: _OutputUnpickler(io.BytesIO(value)).load() for name, value in pickle.loads(data).items()}


class _OutputUnpickler(pickle.Unpickler):
    def persistent_load(self, key: Any) -> Any:
        import torch

        raw, dtype, shape, place = key
        return torch.from_numpy(raw).to(place).view(dtype).reshape(shape)


def _tensor_bytes(value: Any) -> object:
    """torch's own pickle takes a view's whole storage, and fails on fp8."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor) or value.layout != torch.strided or not value.numel():
        return None
    flat = torch.empty(value.shape, dtype=value.dtype).copy_(value.detach()).reshape(-1)
    return flat.view(torch.uint8).numpy(), value.dtype, tuple(value.shape), str(value.device)


def _dumps(value: object, reference: Callable[[Any], object], adapters: Sequence[Adapter], fast: bool = False) -> bytes:
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, reference, adapters)
    pickler.fast = fast  # Without the memo, equal values give equal bytes.
    try:
        pickler.dump(value)
    finally:
        for module in pickler.by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, reference: Callable[[Any], object], adapters: Sequence[Adapter]) -> None:
        super().__init__(file, protocol=pickle.HIGHEST_PROTOCOL)
        self._reference, self._adapters = reference, adapters
        self._seen = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        self.by_value: list[types.ModuleType] = []

    def persistent_id(self, value: object) -> object:
        return None if type(value) in _PLAIN else self._reference(value)

    def reducer_override(self, value: Any) -> Any:
        for adapter in self._adapters:
            if (reduced := adapter.reduce(value)) is not None:
                return reduced
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
            if name not in self._seen and name in sys.modules:
                self._seen.add(name)
                if not _importable(name.partition(".")[0]) and sys.modules[name].__name__ == name:
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    self.by_value.append(sys.modules[name])
        return super().reducer_override(value)


def _importable(package: str) -> bool:
    """Whether a worker would find this same package by name. One loaded from a path, it would not."""
    origin = getattr(getattr(sys.modules.get(package), "__spec__", None), "origin", None)
    return _found_at(package, origin, (os.getcwd(), *sys.path))


@functools.lru_cache(maxsize=1024)
def _found_at(package: str, origin: str | None, search_path: tuple[str, ...]) -> bool:
    for finder in sys.meta_path:
        with contextlib.suppress(Exception):
            if (spec := finder.find_spec(package, None)) is not None:
                return spec.origin == origin or package in sys.stdlib_module_names
    return False
