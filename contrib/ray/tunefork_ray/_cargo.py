"""Pickles for a node that has the same packages as the caller, and none of the caller's own files."""

from __future__ import annotations

import os
import sys
from collections.abc import MutableMapping
from typing import Any

import attrs

from tunefork import Adapter, Config, UsageError, installed, kit

from ._memory import Block, Memory, View, read_blocks, view_of

_THE_DEVICE = "device"


@attrs.frozen(eq=False)
class Cargo:
    """An object, with its arrays set apart."""

    pickled: bytes
    views: tuple[View, ...]
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, value: object, what: str, packer: kit.Packer | None = None) -> Cargo:
        """The first cargo of its `packer`. It has the user's code, and the state of the modules that it names."""
        packer, arrays = packer or make_packer(), _Arrays()
        pickled = packer.pack_code(what, value, arrays.reference)
        if packer.obstacle:
            raise UsageError(packer.obstacle.replace("to a worker", "to the Ray cluster", 1))
        return arrays.beside(pickled)

    @classmethod
    def following(cls, packer: kit.Packer, value: object, what: str) -> Cargo:
        """One that shares the functions and classes of the packer's first. Open the two with the same table."""
        arrays = _Arrays()
        try:
            return arrays.beside(packer.pack(value, arrays.reference))
        except Exception as error:
            raise UsageError(f"{what} cannot be sent to the Ray cluster ({error})") from error

    @property
    def all_on_cpu(self) -> bool:
        return all(view.place == "cpu" for view in self.views)

    def open(self, place: str = "cpu", move_all: bool = False, table: MutableMapping[int, Any] | None = None) -> Any:
        memory = Memory(self.blocks, place, move_all)
        arrays = [memory.array(view) for view in self.views]

        def resolve(key: Any) -> Any:
            if isinstance(key, int):
                return arrays[key]
            if key == _THE_DEVICE:
                import torch

                return torch.device(place)
            config = Config(key[0])
            config.origin = key[1]
            return config

        return kit.Unpacker(self.pickled, {} if table is None else table, resolve).unpack()


def make_packer() -> kit.Packer:
    """Ray's own state, such as its connection, must stay each process's own."""
    return kit.Packer(trusted=["ray"])


def keep_caches_apart() -> None:
    """For an actor: it runs a copy of the user's code, whose binaries the user's own program must not load."""
    for adapter in installed(Adapter).values():
        os.environ.update(adapter.environment_for_copies())


class _Arrays:
    """The arrays that one cargo sets apart."""

    def __init__(self) -> None:
        self._found: list[tuple[View, Any]] = []
        self._numbers: dict[int, int] = {}

    def reference(self, value: Any) -> object:
        if id(value) not in self._numbers and (view := view_of(value)) is not None:
            self._numbers[id(value)] = len(self._found)
            self._found.append((view, value))
        # The caller's cuda:3 is cuda:0 to a process that Ray shows one GPU.
        torch = sys.modules.get("torch")
        if torch is not None and type(value) is torch.device and value.type not in ("cpu", "meta"):
            return _THE_DEVICE
        if type(value) is Config and value.origin is not None:  # It holds the config's pre_hook.
            return dict(value), value.origin
        return self._numbers.get(id(value))

    def beside(self, pickled: bytes) -> Cargo:
        return Cargo(pickled, tuple(view for view, _ in self._found), read_blocks(self._found))
