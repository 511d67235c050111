"""Protects the caller's tensors while configs are timed on them, for want of room for copies on the device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from tunefork import Device
from tunefork.kit import Unrepeatable

from .cpu_hardware import CpuHardware

# The backup may take this share of the host's free memory.
_HOST_SHARE = 0.5
_CHUNK_BYTES = 256 << 20


@contextlib.contextmanager
def backed_up(arguments: Iterable[Any]) -> Iterator[None]:
    """Keeps the arguments' elements in host memory, and puts back those that changed.

    The rest of their storages is left alone: another thread may be filling it. With no room, it raises `Unrepeatable`.
    """
    parts = [part for tensor in _tensors(arguments) for part in _chunks(_as_bytes(tensor))]
    if (size := sum(part.numel() for part in parts)) > _HOST_SHARE * CpuHardware(Device("cpu"), True).free_bytes():
        raise Unrepeatable(f"its arguments take {size >> 20} MiB, which fit neither on the device nor on the host")
    saved = [part.to("cpu", copy=True) for part in parts]
    try:
        yield
    finally:
        for part, content in zip(parts, saved, strict=True):
            if not part.cpu().equal(content):
                part.copy_(content)


def _tensors(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors(value)
        elif hasattr(value, "untyped_storage"):
            yield value
        elif hasattr(value, "data_ptr") or hasattr(value, "base"):  # A descriptor, or another wrapper of a tensor.
            yield from (each for each in getattr(value, "__dict__", {}).values() if hasattr(each, "untyped_storage"))


def _as_bytes(tensor: Any) -> Any:
    """Each of its bytes once, in a tensor that autograd knows nothing of."""
    import torch

    size = tensor.element_size()
    shape = [length if stride else min(length, 1) for length, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    strides = [stride * size for stride in tensor.stride()]
    empty = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return empty.set_(tensor.untyped_storage(), tensor.storage_offset() * size, [*shape, size], [*strides, 1])


def _chunks(part: Any) -> Iterator[Any]:
    """Copying a strided tensor to the host takes a temporary on the device, where there is little room."""
    if part.numel() <= _CHUNK_BYTES:
        yield part
    else:
        longest = max(range(part.dim()), key=lambda axis: (part.shape[axis] > 1, part.stride(axis)))
        for half in part.chunk(2, longest):
            yield from _chunks(half)
