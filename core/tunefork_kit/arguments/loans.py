"""Arguments that are too large to copy, such as a KV cache. They are *lent*: a worker reads them where they lie.

Nothing may write to them. So a Python function gets each as a `ReadOnly` tensor, and a kernel gets its address only if
the kernel's IR does not write through it.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ..lending import LendingHardware
from .layout import Block, Layout, Loan, Slot

MIN_LENT_BYTES = 256 << 20
# Beside the copies, there must be room for the worker's context.
_SPARE_BYTES = 1 << 30
# Checks keep several copies of what is written, so the arena is brought down to this share of the free memory.
_SHARE = 1 / 4


def with_loans(layout: Layout, slots: Mapping[str, Slot], needed: Collection[str], hardware: LendingHardware) -> Layout:
    """The layout itself if its copies fit, and else one in which the largest blocks are lent.

    `needed` are the arrays that must have a copy all the same.
    """
    if layout.size + _SPARE_BYTES > hardware.free_bytes() and hardware.device.kind == "cuda":
        sys.modules["torch"].cuda.empty_cache()
    free_bytes, size, loans = hardware.free_bytes(), layout.size, {}
    if size + _SPARE_BYTES <= free_bytes:
        return layout
    for index, block in sorted(enumerate(layout.blocks), key=lambda each: -each[1].size):
        names = [name for name, slot in slots.items() if slot.block == index]
        is_large = size > _SHARE * free_bytes and block.size >= MIN_LENT_BYTES and not block.on_host
        if not is_large or any(name in needed for name in names) or _holds_one_value(block, hardware):
            continue
        if (handle := hardware.lend(block.source, block.size)) is not None:
            loans[index] = Loan(handle, " or ".join(names))
            size -= block.size
    return layout.lending(loans)


def _holds_one_value(block: Block, hardware: LendingHardware) -> bool:
    """A cache does in a warm-up. A check on it proves nothing, and only a copy can be given other values."""
    import torch

    skipped = -block.source % 8
    hardware.synchronize()
    least, most = hardware.tensor(block.source + skipped, (block.size - skipped) // 8 * 8).view(torch.int64).aminmax()
    return bool(least == most)


def refuse_writes(written: Iterable[Any] | None, layout: Layout, starts: Mapping[int, int] | None = None) -> None:
    """Raise if one of a kernel's `written` arguments may lie in a lent block. None stands for all of them.

    `starts` are the blocks' addresses, by index, if those are not the caller's.
    """
    from ..internals.read_only import refusal

    addresses = [None] if written is None else list(map(_address_of, written))
    for index, block in enumerate(layout.blocks):
        start = (starts or {}).get(index, block.source)
        if block.loan and any(address is None or start <= address < start + block.size for address in addresses):
            raise refusal(block.loan.names)


def _address_of(pointer: Any) -> int | None:
    """That of a tensor, of whatever stands for one, or of a descriptor's. None if there is no telling."""
    holder = pointer if hasattr(pointer, "data_ptr") else getattr(pointer, "base", pointer)
    return holder.data_ptr() if hasattr(holder, "data_ptr") else None
