"""Tells whether a kernel's arguments hold addresses. Copies of those would still point to the caller's memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from . import sources

_LOWEST = 1 << 32
_SAMPLED = 64


def holds_addresses(kernel: Any, arguments: Iterable[Any]) -> bool:
    """A table may mix them with sizes, while stale memory may hold one by chance. The source tips the balance."""
    samples = [numbers for numbers in map(_numbers, _flat(arguments)) if max(numbers, default=0) >= _LOWEST]
    if not samples:
        return False
    # A GPU's memory has its range in the process's address space too.
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    ranges = [range(*(int(end, 16) for end in line.partition(b" ")[0].split(b"-"))) for line in lines]
    enough = any if sources.makes_pointers(kernel) else all
    return any(enough(any(number in each for each in ranges) for number in numbers) for numbers in samples)


def _flat(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from _flat(value) if isinstance(value, tuple) else [value]


def _numbers(value: Any) -> list[int]:
    """An integer itself, or the first nonzero elements of a tensor of 64-bit integers."""
    if str(getattr(value, "dtype", "")) not in ("torch.int64", "torch.uint64") or not hasattr(value, "tolist"):
        return [value] if type(value) is int else []
    first = value.reshape(-1) if value.is_contiguous() else value[(slice(_SAMPLED // 8),) * value.dim()].reshape(-1)
    return list(filter(None, first[:_SAMPLED].tolist()))
