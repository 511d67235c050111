"""Arguments that are too large to copy, such as a KV cache. The worker reads them where they lie.

Nothing may write to them. So each config is first *rehearsed*: it runs with read-only zeros in their place, where a
write from any language crashes the worker. A write that depends on their values is found in the kernel's IR.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tunefork._model.hardware import Hardware

from ..failure import Failure
from ..lending import LendingHardware
from .backup import tensors_in
from .layout import ALIGNMENT, Layout, Loan, Slot

MIN_LENT_BYTES = 256 << 20
# Beside the copies, there must be room for the worker's context.
_SPARE_BYTES = 1 << 30
# Checks keep several copies of what is written, so the arena is brought down to this share of the free memory.
_SHARE = 1 / 4
_TOO_LARGE = "which is too large to copy"


def with_loans(layout: Layout, slots: Mapping[str, Slot], hardware: LendingHardware) -> Layout:
    """The layout itself if its copies fit, and else one in which the largest blocks are lent."""
    if layout.size + _SPARE_BYTES > hardware.free_bytes() and hardware.device.kind == "cuda":
        sys.modules["torch"].cuda.empty_cache()
    free_bytes, size, loans = hardware.free_bytes(), layout.size, {}
    if size + _SPARE_BYTES <= free_bytes:
        return layout
    for index, block in sorted(enumerate(layout.blocks), key=lambda each: -each[1].size):
        is_large = size > _SHARE * free_bytes and block.size >= MIN_LENT_BYTES and not block.on_host
        if is_large and (handle := hardware.lend(block.source, block.size)) is not None:
            loans[index] = Loan(handle, " or ".join(name for name, slot in slots.items() if slot.block == index))
            size -= block.size
    return layout.lending(loans)


def is_refusal(failure: Failure) -> bool:
    """Whether a config failed for writing to a lent block."""
    return _TOO_LARGE in failure.message


def crashed_in_rehearsal(layout: Layout, failure: Failure) -> Failure:
    return Failure("crash", f"it crashes, or writes to {layout.lent}, {_TOO_LARGE}: {failure.message}")


def refuse_writes(written: Iterable[Any] | None, layout: Layout, starts: Mapping[int, int] | None = None) -> None:
    """Raise if one of a kernel's `written` arguments lies in a lent block. None stands for all of them.

    `starts` are the blocks' addresses, by index, if those are not the caller's.
    """
    addresses = None if written is None else [tensor.data_ptr() for tensor in tensors_in(written)]
    for index, block in enumerate(layout.blocks):
        start = block.source if starts is None else starts.get(index)
        if block.loan is None or start is None:
            continue
        if addresses is None or any(start <= address < start + block.size for address in addresses):
            raise Failure("launch_error", f"it may write to {block.loan.names}, {_TOO_LARGE}")


class Borrowed:
    """A worker's view of one run's lent blocks: the caller's memory, or in a rehearsal the read-only zeros."""

    def __init__(self, layout: Layout, hardware: Hardware) -> None:
        self._layout, self._hardware = layout, hardware
        self._real: dict[int, int] = {}
        self._zeros: dict[int, int] = {}
        self._versions: list[tuple[Any, int]] = []
        self.is_rehearsing = False

    @property
    def starts(self) -> Mapping[int, int]:
        """The addresses that have been given out for this kind of run, by the block's index."""
        return self._zeros if self.is_rehearsing else self._real

    def address(self, index: int) -> int:
        block, hardware = self._layout.blocks[index], self._hardware
        assert block.loan is not None
        assert isinstance(hardware, LendingHardware)
        if index not in self.starts and self.is_rehearsing:
            self._zeros[index] = hardware.read_only(block.size + ALIGNMENT) + block.source % ALIGNMENT
        elif index not in self.starts:
            self._real[index] = hardware.borrow(block.loan.handle)
        return self.starts[index]

    def watch(self, tensor: Any) -> None:
        """PyTorch counts an operation in place even if it finds nothing to write among zeros."""
        if self.is_rehearsing and hasattr(tensor, "is_inference") and not tensor.is_inference():
            self._versions.append((tensor, tensor._version))

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        self.is_rehearsing, self._versions = True, []
        try:
            yield
            self._hardware.synchronize()
            if any(tensor._version != version for tensor, version in self._versions):
                refuse_writes(None, self._layout)
        finally:
            self.is_rehearsing, self._versions = False, []


class Lent:
    """The caller's view of one run's lent blocks, by which it can tell that they are still as they were."""

    def __init__(self, layout: Layout, hardware: Hardware) -> None:
        import torch

        spans = {block.loan.names: (block.source, block.source + block.size) for block in layout.blocks if block.loan}
        self._words = {
            names: hardware.tensor(start + -start % 8, end // 8 * 8 - start - -start % 8).view(torch.int64)
            for names, (start, end) in spans.items()
        }
        self._sums = {names: int(words.sum()) for names, words in self._words.items()}

    def changed(self) -> list[str]:
        return [names for names, words in self._words.items() if int(words.sum()) != self._sums[names]]

    def constant(self) -> list[str]:
        """Those that hold one value throughout, as a cache does in a warm-up."""
        return [names for names, words in self._words.items() if len(set(map(int, words.aminmax()))) == 1]
