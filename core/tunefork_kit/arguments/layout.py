"""Where the copies of a call's arrays lie in one shared allocation, the arena.

Arrays that share memory share a block, and a block keeps its address modulo 512. So strides, alignment and aliasing
are all as in the caller's. A guard lies before and after each block.
"""

from __future__ import annotations

import bisect
import math
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from tunefork._model.arrays import place_of

from .dlpack import exported, is_foreign, library_of

if TYPE_CHECKING:
    import torch

GUARD_BYTES = 64 << 10
ALIGNMENT = 512
# A kernel may reach past a view into the rest of its storage, so that is copied too, unless it is far larger.
_WHOLE_STORAGE_BYTES = 64 << 20


@attrs.frozen
class Loan:
    """What a worker needs to read a block where it lies, when there is no room for a copy."""

    handle: Any
    """What `LendingHardware.lend` gave."""
    names: str
    """The arguments in the block, for messages."""


@attrs.frozen
class Block:
    """One stretch of the caller's memory, and where in the arena its copy lies. Arrays that overlap share a block."""

    source: int
    """Its address in the caller's memory."""
    offset: int
    size: int
    on_host: bool = False
    """Whether the caller's is pinned host memory, which a GPU reads and writes like its own."""
    loan: Loan | None = None

    @property
    def copied_bytes(self) -> int:
        """What it takes of the arena. A lent block has only its guards there."""
        return 0 if self.loan else self.size


class Address(int):
    """A number that points into the caller's memory. Its copy points to the same place in the arena."""


@attrs.frozen
class Slot:
    """An array inside a block. The offset, from the block's start, and the strides are in bytes."""

    block: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    itemsize: int
    kind: str
    """One of "tensor", "parameter", "numpy", "address", and "result" for a tensor that autograd computed."""
    requires_grad: bool = False
    storage_bytes: int = attrs.field(default=0, eq=False)
    library: str = ""
    """For an array of another library, whose kind is "tensor": that library's module."""

    @property
    def is_plain_tensor(self) -> bool:
        """Whether it is PyTorch's, and autograd has no part in it."""
        return self.kind in ("tensor", "parameter") and not (self.library or self.requires_grad)

    def extent(self) -> tuple[int, int]:
        """The offsets of its first byte and of the one after its last."""
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)
        return (self.offset + low, self.offset + high + self.itemsize) if all(self.shape) else (self.offset,) * 2

    def distinct_bytes(self) -> int:
        """The size of its elements. Those that a stride of 0 repeats count once."""
        return self.itemsize * math.prod(size for size, step in zip(self.shape, self.strides, strict=True) if step)

    def view(self, block: torch.Tensor) -> Any:
        """The array itself, over a block's bytes."""
        import numpy
        import torch

        if self.kind == "address":
            return block.data_ptr() + self.offset
        if self.kind == "numpy":
            return numpy.ndarray(self.shape, self.dtype, block.numpy(), self.offset, self.strides)
        skew = self.offset % self.itemsize
        storage = block.untyped_storage()[skew : len(block)] if skew else block.untyped_storage()
        tensor = torch.empty(0, dtype=getattr(torch, self.dtype), device=block.device)
        tensor.set_(storage, self.offset // self.itemsize, self.shape, [step // self.itemsize for step in self.strides])
        if self.kind == "parameter":
            return torch.nn.Parameter(tensor, self.requires_grad)
        if self.kind == "result":
            from .autograd import as_result

            return as_result(tensor)
        return tensor.requires_grad_(self.requires_grad)

    def outline(self, block: Block) -> Any:
        """The array's shape, strides and type without its elements: a tensor on the meta device, for a compiler."""
        import torch

        if self.kind == "numpy":  # NumPy has no such device. Memory that is never touched costs as little.
            return self.view(torch.empty(block.size, dtype=torch.uint8, device="cpu"))
        aligned = attrs.evolve(self, offset=self.offset - self.offset % self.itemsize)
        return aligned.view(torch.empty(block.size, dtype=torch.uint8, device="meta"))

    def bytes_in(self, block: torch.Tensor) -> torch.Tensor:
        """Each of its bytes once, whatever its dtype."""
        shape = [size if stride else 1 for size, stride in zip(self.shape, self.strides, strict=True)]
        return block.as_strided([*shape, self.itemsize], [*map(abs, self.strides), 1], self.extent()[0])

    def fills(self, block: Block) -> bool:
        dense = all(stride or size == 1 for size, stride in zip(self.shape, self.strides, strict=True))
        return dense and math.prod(self.shape) * self.itemsize == block.size and self.extent() == (0, block.size)


@attrs.frozen
class Pointer:
    """Stands for a tensor in a worker that has no torch."""

    address: int
    dtype: str
    shape: tuple[int, ...]
    storage_bytes: int = 0

    def data_ptr(self) -> int:
        return self.address

    def ptr_range(self) -> int:
        """Triton's AMD backend compiles differently for a tensor whose storage is under 2 GiB."""
        return self.storage_bytes


@attrs.frozen
class Empty:
    """Stands for a tensor with no elements, which has no memory to share."""

    shape: tuple[int, ...]
    dtype: str
    place: str

    @classmethod
    def of(cls, value: Any) -> Empty | None:
        torch = sys.modules.get("torch")
        if torch is None or type(value) is not torch.Tensor or value.numel() or value.requires_grad:
            return None
        return cls(tuple(value.shape), str(value.dtype), str(value.device))

    def make(self, with_torch: bool, on_meta: bool = False) -> Any:
        if not with_torch:
            return Pointer(0, self.dtype, self.shape)
        import torch

        dtype = getattr(torch, self.dtype.removeprefix("torch."))
        return torch.empty(self.shape, dtype=dtype, device="meta" if on_meta else self.place)


def describe_array(value: object, place: str, subclasses: bool) -> Slot | None:
    """A dense tensor or numeric array on the device, as a slot whose offset is its address. None for all else."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    slot = None
    # A subclass that dispatches for itself may have no memory of its own.
    wraps = torch is None or getattr(type(value), "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__
    if torch is not None and (type(value) in (torch.Tensor, torch.nn.Parameter) or (subclasses and not wraps)):
        tensor: Any = value
        special = tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized
        # Only code that takes a tensor as plain memory gets at a pinned one from the device.
        is_near = str(tensor.device) == place or (subclasses and not special and _is_pinned(tensor))
        if is_near and not (special or tensor.is_conj() or tensor.is_neg()):
            size, dtype = tensor.element_size(), str(tensor.dtype).removeprefix("torch.")
            strides = tuple(stride * size for stride in tensor.stride())
            kind = "result" if tensor.grad_fn else "parameter" if isinstance(tensor, torch.nn.Parameter) else "tensor"
            slot = Slot(0, tensor.data_ptr(), tuple(tensor.shape), strides, dtype, size, kind, tensor.requires_grad)
            slot = attrs.evolve(slot, storage_bytes=tensor.untyped_storage().nbytes())
    elif numpy is not None and type(value) is numpy.ndarray and place == "cpu":
        array: Any = value
        if array.dtype.kind in "biufc" and array.dtype.isnative and array.dtype.char not in "gG":
            slot = Slot(0, array.ctypes.data, array.shape, array.strides, array.dtype.name, array.itemsize, "numpy")
    elif is_foreign(value) and place_of([value]) == place and (found := exported(value)) is not None:
        slot = Slot(0, found.address, found.shape, found.strides, found.dtype, found.itemsize, "tensor")
        slot = attrs.evolve(slot, library=library_of(value))
    return slot if slot and all(slot.shape) else None


def _is_pinned(array: Any) -> bool:
    return bool(getattr(array, "is_cpu", False) and array.is_pinned())


@attrs.frozen
class Layout:
    """All the blocks of one call, in the order of their addresses. `plan` makes it, and workers get it too."""

    place: str
    blocks: tuple[Block, ...]
    subclasses: bool

    @classmethod
    def plan(cls, arrays: Iterable[Any], place: str, subclasses: bool, whole: bool = False) -> Layout:
        """With `whole`, no storage is too large to be copied whole."""
        spans: list[list[int]] = []
        for start, end, on_host in sorted((*_span(each, place, whole), _is_pinned(each)) for each in arrays):
            if spans and start < spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], end)
            else:
                spans.append([start, end, on_host])
        blocks = (Block(start, 0, end - start, bool(pinned) and place != "cpu") for start, end, pinned in spans)
        return cls(place, _placed(blocks), subclasses)

    def lending(self, loans: Mapping[int, Loan]) -> Layout:
        """The layout in which these blocks, by their index, have no copy."""
        blocks = (attrs.evolve(block, loan=loans.get(index)) for index, block in enumerate(self.blocks))
        return attrs.evolve(self, blocks=_placed(blocks))

    @property
    def lent(self) -> str:
        """The names of the arguments that have no copy. It is empty if all have one."""
        return " or ".join(block.loan.names for block in self.blocks if block.loan)

    @property
    def size(self) -> int:
        end = self.blocks[-1].offset + self.blocks[-1].copied_bytes + GUARD_BYTES if self.blocks else 0
        return end + -end % 8

    def moved_to(self, base: int) -> Layout:
        """The layout that locates views of the copies, in an arena at `base`."""
        return attrs.evolve(self, blocks=tuple(attrs.evolve(each, source=base + each.offset) for each in self.blocks))

    def locate(self, value: object) -> Slot | None:
        """The slot of an array, or of an `Address`, that lies within one of the blocks."""
        found: Slot | None
        if type(value) is Address:
            found = Slot(0, int(value), (), (), "", 0, "address")
        else:
            found = describe_array(value, self.place, self.subclasses)
        if found is not None:
            start, end = found.extent()
            index = bisect.bisect_right(self.blocks, start, key=lambda block: block.source) - 1
            if index >= 0 and end <= (block := self.blocks[index]).source + block.size:
                return attrs.evolve(found, block=index, offset=found.offset - block.source)
        return None


def _placed(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """The blocks, with offsets that put one after another."""
    placed, offset = [], 0
    for block in blocks:
        offset += GUARD_BYTES
        offset += (block.source - offset) % ALIGNMENT
        placed.append(attrs.evolve(block, offset=offset))
        offset += block.copied_bytes + GUARD_BYTES
    return tuple(placed)


def _span(array: Any, place: str, whole: bool) -> tuple[int, int]:
    slot = describe_array(array, place, True)
    assert slot is not None
    start, end = slot.extent()
    if slot.kind != "numpy" and not slot.library:
        storage = array.untyped_storage()
        if whole or storage.nbytes() <= max(_WHOLE_STORAGE_BYTES, 2 * (end - start)):
            return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    return start, end
