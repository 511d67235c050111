"""The memory that this process shares with its worker for the length of a run."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from tunefork._errors import TuneforkError
from tunefork._model.device import Device
from tunefork._model.hardware import Hardware
from tunefork._system.slices import slices

from .copies import Copies
from .layout import Block
from .packed_call import PackedCall

# An allocation that is not made of whole pages of this size is slow to reach from another process. On an H200, a kernel
# that streams 700 MB of one takes 60% longer there.
_PAGE_BYTES = 2 << 20


class NoMemory(TuneforkError):
    """There is no room for copies of the arguments. No config is to blame."""


class Arena:
    """One shared allocation that holds the `copies` of a call's arrays. A bench makes it for one run."""

    def __init__(
        self, hardware: type[Hardware], device: Device, packed_call: PackedCall, words: Mapping[int, int]
    ) -> None:
        self._hardware = hardware(device, True)
        self._cached_bytes = _cached_bytes(device)
        self.address: int | None = None
        layout, memory = packed_call.layout, None
        with self.current() as here:
            here.synchronize()  # The caller's work on other streams may still be writing the arguments.
            if layout.blocks:
                try:
                    self.address = here.allocate(layout.size + -layout.size % _PAGE_BYTES)
                except MemoryError as error:
                    raise NoMemory(f"no memory for copies of the arguments: {error}") from None
                memory = here.tensor(self.address, layout.size)
                self._storage = weakref.ref(memory.untyped_storage())
            sources = [_source(here, block) for block in layout.blocks]
        self.copies = Copies(layout, packed_call.slots, sources, memory, words)

    @contextlib.contextmanager
    def current(self) -> Iterator[Hardware]:
        with self._hardware.current():
            yield self._hardware

    def handle(self) -> Any:
        with self.current() as here:
            return None if self.address is None else here.handle(self.address)

    def synchronize(self) -> None:
        with self.current() as here:
            here.synchronize()

    def close(self) -> None:
        self.copies.drop()
        with self.current() as here:
            here.synchronize()
            here.release()
        if self.address is not None:
            # A hook or a check may have kept a view, and the memory must then last as long as that does.
            if (storage := self._storage()) is None:
                _free(here, self.address)
            else:
                weakref.finalize(storage, _free, here, self.address).atexit = False
        # In the background, the growth may be the program's own.
        if not slices.in_helper and _cached_bytes(here.device) > self._cached_bytes:
            sys.modules["torch"].cuda.empty_cache()


def _source(hardware: Hardware, block: Block) -> Any:
    """The caller's memory, as bytes on the device."""
    if block.loan:
        return hardware.tensor(block.source, 1)[:0]
    if block.on_host:
        import torch

        pinned = torch.frombuffer((ctypes.c_ubyte * block.size).from_address(block.source), dtype=torch.uint8)
        return pinned.to(hardware.device.place)
    return hardware.tensor(block.source, block.size)


def _free(hardware: Hardware, address: int) -> None:
    with hardware.current():
        hardware.free(address)


def _cached_bytes(device: Device) -> int:
    """What torch's allocator holds. It keeps the comparisons' temporaries unless told to let go."""
    return int(sys.modules["torch"].cuda.memory_reserved(device.index)) if device.kind == "cuda" else 0
