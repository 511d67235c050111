"""Keeps a call's arguments as they are now, for a search that runs later."""

from __future__ import annotations

import ctypes
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import attrs

from tunefork._errors import Unrepeatable
from tunefork._model.problem import Problem

from ..processes.cores import usable_memory
from .addresses import find_addresses
from .dlpack import as_torch
from .layout import ALIGNMENT, Block
from .packed_call import Arguments, PackedCall, unpack

# Snapshots that wait for their search take at most this share of a device's memory. Others wait in the host's.
DEVICE_SHARE = 0.02
# A search takes several times its call's size, and the program runs meanwhile. One call may have this share of
# what is free.
FREE_SHARE = 1 / 8
HOST_SHARE, MAX_HOST_BYTES = 1 / 8, 16 << 30
_HELD: Counter[str] = Counter()
"""The bytes of all live snapshots, by where they wait."""


class Snapshot:
    """Copies of a problem's arguments, with their strides, alignment and aliasing. It holds none of the originals.

    Whole storages are copied, as a kernel may reach past a view. Making one raises `Unrepeatable` if there is no
    room, or if copies would not stand in for the originals. `by_address` and `makes_pointers` are as in `Program`.
    Unless it `may_wait`, a device's arguments are never moved to the host.
    """

    def __init__(
        self, problem: Problem, *, by_address: bool = False, makes_pointers: bool = False, may_wait: bool = True
    ) -> None:
        if any(find_addresses((problem.args, dict(problem.kwargs)), makes_pointers)):
            raise Unrepeatable("its arguments hold addresses")
        packed_call = PackedCall(attrs.evolve(problem, whole_storages=True), "" if by_address else None, by_address)
        if reason := packed_call.refusal or packed_call.obstacle:
            raise Unrepeatable(reason)
        self._call, self._kept, self._layout = packed_call.call, packed_call.kept, packed_call.layout
        blocks = self._layout.blocks
        if any(block.on_host for block in blocks):
            raise Unrepeatable("its arguments are in pinned host memory")
        size = sum(block.size for block in blocks)
        self._waits_on = _room_for(size, problem, may_wait) if size else "cpu"
        self._copies = [self._copy(block, packed_call.arrays) for block in blocks]
        _HELD[self._waits_on] += size
        weakref.finalize(self, _HELD.subtract, {self._waits_on: size})

    def arguments(self) -> Arguments:
        """The copies, on the problem's device. Wait for that device first if they were made on another stream."""
        copies, place = self._copies, self._layout.place
        if self._waits_on != place:
            copies = [
                _aligned(block, place).copy_(copy) for block, copy in zip(self._layout.blocks, copies, strict=True)
            ]
        args, kwargs = unpack(self._call, lambda slot: slot.view(copies[slot.block]), self._kept)
        return args, kwargs

    def _copy(self, block: Block, arrays: list[Any]) -> Any:
        import torch

        try:
            with torch.inference_mode(False):
                copy = _aligned(block, self._waits_on)
                if self._layout.place == "cpu":
                    ctypes.memmove(copy.data_ptr(), block.source, block.size)
                    return copy
                storages = [as_torch(each).untyped_storage() for each in arrays]
                for storage in {(each.data_ptr(), each.nbytes()): each for each in storages}.values():
                    if 0 <= (start := storage.data_ptr() - block.source) < block.size:
                        source = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
                        copy[start : start + len(source)].copy_(source)
                return copy
        except torch.OutOfMemoryError:
            raise Unrepeatable("there is no memory for copies of its arguments") from None


def _aligned(block: Block, place: str) -> Any:
    """Bytes in a storage of their own, which starts at the block's address modulo 512."""
    spare = _allocate(block.size + ALIGNMENT, place)
    start = (block.source - spare.data_ptr()) % ALIGNMENT
    return spare.new_empty(0).set_(spare.untyped_storage()[start : start + block.size])


def _allocate(size: int, place: str) -> Any:
    """Bytes for this thread's stream, from outside any memory pool that this thread is allocating from.

    torch.compile warms up its CUDA graphs in such a pool, and raises if anything that it does not know is left there.
    """
    import torch

    if place == "cpu":
        return torch.empty(size, dtype=torch.uint8, device=place)
    library = torch.get_device_module(place)

    def allocate(stream: Any) -> Any:
        with library.device(place), library.stream(stream):
            return torch.empty(size, dtype=torch.uint8, device=place)

    with ThreadPoolExecutor(1, "tunefork-allocate") as thread:
        return thread.submit(allocate, library.current_stream(place)).result()


def _room_for(size: int, problem: Problem, may_wait: bool) -> str:
    """Where so many bytes can wait."""
    import torch

    place, too_large = problem.device.place, f"its arguments take {size >> 20} MiB, and there is no room for copies"
    if place != "cpu":
        library = torch.get_device_module(place)
        if not hasattr(library, "mem_get_info"):
            raise Unrepeatable(f"PyTorch cannot tell how much memory {place} has left")
        free, total = library.mem_get_info(place)
        if size > FREE_SHARE * free:
            raise Unrepeatable(too_large)
        if _HELD[place] + size <= DEVICE_SHARE * total:
            return place
        if not may_wait:
            raise Unrepeatable(too_large)
    if _HELD["cpu"] + size > min(MAX_HOST_BYTES, HOST_SHARE * usable_memory()):
        raise Unrepeatable(too_large)
    return "cpu"
