"""Packs objects for a node that has the same packages as the caller, and none of the caller's own files.

The kit's `Packer` does the pickling. This module only takes the arrays out, as a node cannot map the caller's memory.
"""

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
class Payload:
    """A pickled object, with the contents of its arrays beside it. The caller makes it, and an actor opens it."""

    pickled: bytes
    views: tuple[View, ...]
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, value: object, what: str, packer: kit.Packer | None = None) -> Payload:
        """Pack a `packer`'s first payload, which has the user's code and the state of the modules that it names."""
        packer, arrays = packer or make_packer(), _Arrays()
        pickled = packer.pack_code(what, value, arrays.reference)
        if packer.obstacle:
            raise UsageError(packer.obstacle.replace("to a worker", "to the Ray cluster", 1))
        return arrays.beside(pickled)

    @classmethod
    def following(cls, packer: kit.Packer, value: object, what: str) -> Payload:
        """Pack a payload that shares the functions and classes of the packer's first. Open both with one table."""
        arrays = _Arrays()
        try:
            return arrays.beside(packer.pack(value, arrays.reference))
        except Exception as error:
            raise UsageError(f"{what} cannot be sent to the Ray cluster ({error})") from error

    @property
    def all_on_cpu(self) -> bool:
        return all(view.place == "cpu" for view in self.views)

    def open(self, place: str = "cpu", move_all: bool = False, table: MutableMapping[int, Any] | None = None) -> Any:
        """Make the object again. Tensors from a device go to `place`, and with `move_all` those from the CPU too."""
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
    """A packer that leaves Ray's own state behind, as each process must keep its own connection."""
    return kit.Packer(trusted=["ray"])


def keep_caches_apart() -> None:
    """For an actor: it runs a copy of the user's code, whose binaries the user's own program must not load."""
    for adapter in installed(Adapter).values():
        os.environ.update(adapter.environment_for_copies())


class _Arrays:
    """Collects the arrays that are left out of the pickle while one payload is packed."""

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

    def beside(self, pickled: bytes) -> Payload:
        return Payload(pickled, tuple(view for view, _ in self._found), read_blocks(self._found))
