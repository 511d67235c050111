"""Arrays in transit. Those that overlap travel as one block, which keeps its address modulo 512.

So strides, alignment and aliasing on a node are the caller's, and a compiler specialises a kernel the same way.
"""

from __future__ import annotations

import bisect
import ctypes
import sys
from collections.abc import Sequence
from typing import Any

import attrs

_ALIGNMENT = 512
# A kernel may read past a view, so the rest of its storage comes along, unless that is far larger.
_WHOLE_STORAGE_BYTES = 64 << 20


@attrs.frozen
class View:
    """An array, by its addresses in the caller's memory."""

    place: str
    start: int
    end: int
    """The bytes from `start` to `end` travel with it."""
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    dtype: Any
    """A name for a tensor, and numpy's own object for its arrays."""
    requires_grad: bool = False
    parameter: bool = False

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.dtype, str)


@attrs.frozen(eq=False)
class Block:
    """A copy of one stretch of the caller's memory, which holds one array or several that overlap."""

    place: str
    start: int
    content: Any
    """A numpy array of bytes, which Ray passes on without a copy."""


def view_of(value: Any) -> View | None:
    """None for all but plain, dense arrays. Others are left to pickle themselves."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter):
        odd = value.layout != torch.strided or value.is_nested or value.is_quantized or value.is_meta
        if odd or value.is_conj() or value.is_neg():
            return None
        size, storage, shape = value.element_size(), value.untyped_storage(), tuple(value.shape)
        strides = tuple(size * stride for stride in value.stride())
        start, end = _extent(value.data_ptr(), shape, strides, size)
        if value.numel() and storage.nbytes() <= max(_WHOLE_STORAGE_BYTES, 2 * (end - start)):
            start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        dtype, parameter = str(value.dtype).removeprefix("torch."), type(value) is torch.nn.Parameter
        return View(
            str(value.device), start, end, value.data_ptr(), shape, strides, dtype, value.requires_grad, parameter
        )
    if numpy is not None and type(value) is numpy.ndarray and value.size and value.dtype.kind in "biufc":
        start, end = _extent(value.ctypes.data, value.shape, value.strides, value.itemsize)
        return View("cpu", start, end, value.ctypes.data, value.shape, value.strides, value.dtype)
    return None


def _extent(address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    if not all(shape):
        return address, address
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return address + sum(min(0, each) for each in reaches), address + sum(max(0, each) for each in reaches) + itemsize


def read_blocks(arrays: Sequence[tuple[View, Any]]) -> tuple[Block, ...]:
    """A copy of the arrays' memory, sorted by place and address."""
    spans = {(view.place, view.start, view.end): array for view, array in arrays if view.start < view.end}
    groups: list[list[tuple[str, int, int]]] = []
    reach = 0
    for place, start, end in sorted(spans):
        if not groups or place != groups[-1][0][0] or start >= reach:
            groups.append([])
            reach = end
        groups[-1].append((place, start, end))
        reach = max(reach, end)
    blocks = []
    for group in groups:
        import numpy

        place, first, _ = group[0]
        content = numpy.empty(max(end for _, _, end in group) - first, numpy.uint8)
        for span in group:
            _read(spans[span], *span, into=content[span[1] - first : span[2] - first])
        blocks.append(Block(place, first, content))
    return tuple(blocks)


def _read(array: Any, place: str, start: int, end: int, into: Any) -> None:
    if place == "cpu":
        ctypes.memmove(into.ctypes.data, start, end - start)
        return
    import torch

    storage = array.untyped_storage()
    whole = torch.empty(0, dtype=torch.uint8, device=array.device).set_(storage)
    torch.from_numpy(into).copy_(whole[start - storage.data_ptr() : end - storage.data_ptr()])


class Memory:
    """The blocks on a node. Tensors from a device go to `place`, and with `move_all` those from the CPU too."""

    def __init__(self, blocks: Sequence[Block], place: str, move_all: bool) -> None:
        self._blocks, self._place, self._move_all = blocks, place, move_all
        self._starts = [(block.place, block.start) for block in blocks]
        self._copies: dict[tuple[int, str], Any] = {}
        self._storages: dict[tuple[str, int, int], Any] = {}

    def array(self, view: View) -> Any:
        import numpy

        index = bisect.bisect_right(self._starts, (view.place, view.start)) - 1
        if not view.is_tensor:
            offset = view.address - self._blocks[index].start
            return numpy.ndarray(view.shape, view.dtype, self._copy(index, "cpu"), offset, view.strides)
        import torch

        place = self._place if self._move_all or view.place != "cpu" else "cpu"
        dtype = getattr(torch, view.dtype)
        strides = [stride // dtype.itemsize for stride in view.strides]
        if view.start == view.end:
            tensor = torch.empty_strided(view.shape, strides, dtype=dtype, device=place)
        else:
            if (key := (view.place, view.start, view.end)) not in self._storages:
                copy = self._copy(index, place)
                whole = torch.from_numpy(copy) if place == "cpu" else copy
                first = whole.storage_offset() + view.start - self._blocks[index].start
                self._storages[key] = whole.untyped_storage()[first : first + view.end - view.start]
            tensor = torch.empty(0, dtype=dtype, device=place)
            tensor.set_(self._storages[key], (view.address - view.start) // dtype.itemsize, view.shape, strides)
        if view.parameter:
            return torch.nn.Parameter(tensor, view.requires_grad)
        return tensor.requires_grad_(view.requires_grad)

    def _copy(self, index: int, place: str) -> Any:
        """A block's bytes: a numpy array on the CPU, and a tensor elsewhere."""
        if (index, place) not in self._copies:
            import numpy

            block = self._blocks[index]
            size = len(block.content)
            room: Any
            if place == "cpu":
                room = numpy.empty(size + _ALIGNMENT, numpy.uint8)
                copy = room[(block.start - room.ctypes.data) % _ALIGNMENT :][:size]
                copy[:] = block.content
            else:
                import torch

                room = torch.empty(size + _ALIGNMENT, dtype=torch.uint8, device=place)
                copy = room[(block.start - room.data_ptr()) % _ALIGNMENT :][:size]
                copy.copy_(torch.from_numpy(block.content.copy()))  # Ray's arrays are read-only, and torch's never are.
            self._copies[index, place] = copy
        return self._copies[index, place]
