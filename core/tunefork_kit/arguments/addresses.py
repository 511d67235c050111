"""Finds the numbers among a call's arguments that are addresses. A copy of one still points to the caller's memory."""

from __future__ import annotations

import bisect
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# No allocation lies lower.
_LOWEST = 1 << 32
_SAMPLED = 64
# Integers of other widths are read as packed structures, if they take no more than this.
_STRUCTURE_BYTES = 1 << 20


def find_addresses(value: Any, makes_pointers: bool) -> Iterator[tuple[int, int | None]]:
    """Each address in an argument, with the address of the word that holds it, or None if that is in no tensor.

    A table may mix addresses with sizes, while stale memory may hold one by chance. So any number that points into the
    process's memory counts for code that makes pointers of numbers, and for other code only a table that is all such.
    """
    torch = sys.modules.get("torch")
    if isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is not int or item >= _LOWEST:
                yield from find_addresses(item, makes_pointers)
    elif type(value) is int:
        if value >= _LOWEST and _Memory().has(value):
            yield value, None
    elif torch is not None and isinstance(value, torch.Tensor):
        if (words := _words(value, makes_pointers)) is not None:
            yield from _in_table(words, makes_pointers)
    elif hasattr(value, "data_ptr") and not hasattr(value, "base") and not isinstance(value, type):
        yield value.data_ptr(), None


def are_two_counts(value: Any, address: int) -> bool:
    """Whether a word is two small int32 numbers. CUDA reserves the addresses from 8 GiB, which (0, 2) would spell."""
    high, low = divmod(address, 1 << 32)
    return str(getattr(value, "dtype", "")).endswith("int32") and high < 1 << 8 and low < 1 << 21


def _words(tensor: Any, makes_pointers: bool) -> Any:
    """A view of a tensor as 64-bit integers, or None if it cannot be a table."""
    torch = sys.modules["torch"]
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ and tensor.layout == torch.strided
    if not is_plain or tensor.is_nested or tensor.is_meta or not tensor.numel():
        return None
    if tensor.dtype in (torch.int64, torch.uint64):
        if makes_pointers and (storage := tensor.untyped_storage()).nbytes() <= _STRUCTURE_BYTES:
            # A kernel that is given a slice of a table may read on.
            return torch.empty(0, dtype=torch.int64, device=tensor.device).set_(storage)
        return torch.atleast_1d(tensor.view(torch.int64))
    is_packed = tensor.dtype in (torch.uint8, torch.int8, torch.int32, torch.uint32) and tensor.is_contiguous()
    if makes_pointers and is_packed and 8 <= tensor.nbytes <= _STRUCTURE_BYTES and not tensor.data_ptr() % 8:
        return tensor.view(-1).view(torch.uint8)[: tensor.nbytes // 8 * 8].view(torch.int64)
    return None


def _in_table(words: Any, makes_pointers: bool) -> Iterator[tuple[int, int]]:
    if not makes_pointers:
        corner = words.view(-1) if words.is_contiguous() else words[(slice(_SAMPLED // 8),) * words.dim()].reshape(-1)
        sample = list(filter(None, corner[:_SAMPLED].tolist()))
        if not sample or min(sample) < _LOWEST or not all(map(_Memory().has, sample)):
            return
    memory = _Memory()
    places = ((words >= _LOWEST) & (words < memory.end)).nonzero()
    offsets = (places.cpu() * places.new_tensor(words.stride(), device="cpu")).sum(1)
    for number, offset in zip(words[tuple(places.T)].tolist(), offsets.tolist(), strict=True):
        if memory.has(number):
            yield number, words.data_ptr() + 8 * offset


class _Memory:
    """The address ranges of this process. A GPU's memory has its ranges among them."""

    def __init__(self) -> None:
        lines = Path("/proc/self/maps").read_bytes().splitlines()
        edges = [int(edge, 16) for line in lines for edge in line.partition(b" ")[0].split(b"-")]
        self._edges = [edge for edge in edges if edge < 1 << 63]
        self.end = self._edges[-1]

    def has(self, address: int) -> bool:
        return bisect.bisect_right(self._edges, address) % 2 == 1
