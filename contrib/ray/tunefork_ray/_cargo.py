"""Pickles for a node that has the same packages as the caller, and none of the caller's own files."""

from __future__ import annotations

import functools
import io
import pickle
import sys
import threading
import types
from importlib import metadata
from pathlib import Path
from typing import Any

import attrs
import cloudpickle  # type: ignore[import-untyped, unused-ignore]

from tunefork import Adapter, Config, UsageError, installed

from ._memory import Block, Memory, View, read_blocks, view_of

# cloudpickle has one list, for the whole process, of the modules that it sends by value.
_REGISTRY = threading.RLock()
_THE_DEVICE = "device"


@attrs.frozen(eq=False)
class Cargo:
    """An object, with its arrays set apart."""

    pickled: bytes
    views: tuple[View, ...]
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, value: object, what: str) -> Cargo:
        pickler = _Pickler(file := io.BytesIO())
        with _REGISTRY:
            try:
                pickler.dump(value)
            except Exception as error:
                names = ", ".join(module.__name__ for module in pickler.by_value)
                hint = f". A module of yours that is used by name travels whole: import only what you need from {names}"
                raise UsageError(f"{what} cannot be sent to the Ray cluster: {error}{hint * bool(names)}") from error
            finally:
                for module in pickler.by_value:
                    cloudpickle.unregister_pickle_by_value(module)
        return cls(file.getvalue(), tuple(view for view, _ in pickler.arrays), read_blocks(pickler.arrays))

    @property
    def all_on_cpu(self) -> bool:
        return all(view.place == "cpu" for view in self.views)

    def open(self, place: str = "cpu", move_all: bool = False) -> Any:
        memory = Memory(self.blocks, place, move_all)
        return _Unpickler(self.pickled, [memory.array(view) for view in self.views], place).load()


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, arrays: list[Any], place: str) -> None:
        super().__init__(io.BytesIO(pickled))
        self._arrays, self._place = arrays, place

    def persistent_load(self, key: Any) -> Any:
        if key == _THE_DEVICE:
            import torch

            return torch.device(self._place)
        return self._arrays[key]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=pickle.HIGHEST_PROTOCOL)
        self.arrays: list[tuple[View, Any]] = []
        self.by_value: list[types.ModuleType] = []
        self._numbers: dict[int, int] = {}
        self._adapters = list(installed(Adapter).values())

    def persistent_id(self, value: Any) -> object:
        if id(value) not in self._numbers and (view := view_of(value)) is not None:
            self._numbers[id(value)] = len(self.arrays)
            self.arrays.append((view, value))
        # The caller's cuda:3 is cuda:0 to a process that Ray shows one GPU.
        torch = sys.modules.get("torch")
        if torch is not None and type(value) is torch.device and value.type not in ("cpu", "meta"):
            return _THE_DEVICE
        return self._numbers.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Config and value.origin is not None:  # It holds the config's pre_hook.
            return Config, (dict(value),), (None, {"origin": value.origin})
        for adapter in self._adapters:
            if (reduced := adapter.reduce(value)) is not None:
                return reduced
        if isinstance(value, types.ModuleType | types.FunctionType | type):
            name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
            module = sys.modules.get(name)
            if module and _is_users(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self.by_value.append(module)
        return super().reducer_override(value)


def _is_users(module: types.ModuleType) -> bool:
    package = module.__name__.partition(".")[0]
    if sys.modules.get(module.__name__) is not module or package in sys.stdlib_module_names:
        return False
    file = vars(sys.modules.get(package, module)).get("__file__") or vars(module).get("__file__")
    return isinstance(file, str) and file.endswith(".py") and not _is_installed(package, Path(file))


@functools.lru_cache(maxsize=1024)
def _is_installed(package: str, file: Path) -> bool:
    """An editable install counts only for tunefork and its plugins, which every node must have."""
    if {"site-packages", "dist-packages"}.intersection(file.parts):
        return True
    plugins = {point.module.partition(".")[0] for point in metadata.entry_points(group="tunefork.v1")}
    root = file.parent.parent if file.name == "__init__.py" else file.parent
    return package in {"tunefork", *plugins} or any(root.glob("*.dist-info"))
