"""Protects the caller's tensors while configs are timed on them, for want of room for copies on the device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from tunefork._errors import Unrepeatable

MAX_BACKUP_BYTES = 4 << 30
_CHUNK_BYTES = 256 << 20


class Backup:
    """Keeps tensors' elements in host memory. The rest of a storage is left alone: another thread may be filling it."""

    def __init__(self) -> None:
        self._saved: list[tuple[Any, Any]] = []
        self._covered: dict[int, Any] = {}
        self._bytes = 0

    def cover(self, values: Iterable[Any]) -> None:
        """Keep the tensors among some arguments too, or raise `Unrepeatable` if they are too large."""
        tensors = {id(each): each for each in tensors_in(values) if id(each) not in self._covered}
        parts = [part for tensor in tensors.values() for part in _chunks(_as_bytes(tensor))]
        size = self._bytes + sum(part.numel() for part in parts)
        if size > MAX_BACKUP_BYTES:
            raise Unrepeatable(f"it may write to {size >> 20} MiB of arguments, and there is no room for a copy")
        self._bytes = size
        self._covered.update(tensors)
        self._saved += [(part, part.to("cpu", copy=True)) for part in parts]

    def restore(self) -> None:
        """Put back what has changed. Where tensors overlap, the oldest copy has the last word."""
        for part, content in reversed(self._saved):
            if not part.cpu().equal(content):
                part.copy_(content)


def tensors_in(values: Iterable[Any]) -> Iterator[Any]:
    """The tensors that a kernel's arguments stand for: also those in tuples, descriptors and other wrappers."""
    for value in values:
        if isinstance(value, tuple):
            yield from tensors_in(value)
        elif hasattr(value, "untyped_storage"):
            yield value
        elif hasattr(value, "data_ptr") or hasattr(value, "base"):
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
