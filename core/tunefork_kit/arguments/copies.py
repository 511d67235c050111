"""The copies of the caller's arrays, as the caller's process sees them: to restore, and to see what was written."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tunefork._errors import Unrepeatable

from .addresses import are_two_counts, find_addresses
from .layout import GUARD_BYTES, Address, Layout, Slot

if TYPE_CHECKING:
    import torch

# NaN in every float type, and -1 in every signed integer.
_POISON = 0xFF
_CHUNK = 1 << 24
# The bit of a mantissa, from its top, that marks clear. A short mantissa loses its last.
_MARKED_BIT = 11
_BEYOND = "the memory around "


def is_beyond(output: str) -> bool:
    """Whether an output stands for writes to a view's storage, outside the view."""
    return output.startswith(_BEYOND)


def marked_elements(shape: Sequence[int], index: int) -> set[tuple[int, ...]]:
    """Where the array with this index gets its marks: near its start, and near its middle."""
    starts = ([0 for _ in shape], [size // 2 for size in shape])
    return {(*each[:-1], (each[-1] + index) % shape[-1]) if shape else () for each in starts}


class Copies:
    """The arena's contents, as tensors. It restores them from the caller's arrays, and says what a run has written."""

    def __init__(
        self,
        layout: Layout,
        slots: Mapping[str, Slot],
        sources: Sequence[torch.Tensor],
        arena: torch.Tensor | None,
        words: Mapping[int, int],
    ) -> None:
        """`words` are the addresses that the arrays hold, by where they hold them."""
        self._layout, self._words, self._all_slots = layout, words, slots
        self.slots = {name: slot for name, slot in slots.items() if not layout.blocks[slot.block].loan}
        self.lent = layout.lent
        """The names of the arrays that have no copy, as text."""
        self._sources = sources if arena is None else _relocated(layout, sources, words, arena.data_ptr())
        self.poisoned: set[str] = set()
        """Outputs that start as poison, because the caller's already held the answer."""
        self._blocks: list[torch.Tensor] = []
        self._guards: list[torch.Tensor] = []
        self._names = [[name for name, slot in slots.items() if slot.block == i] for i in range(len(layout.blocks))]
        if arena is None:
            return
        import torch

        for block in layout.blocks:
            start, end = block.offset, block.offset + block.copied_bytes
            self._blocks.append(arena.new_empty(0).set_(arena.untyped_storage()[start:end]))
            self._guards += [arena[start - GUARD_BYTES : start], arena[end : end + GUARD_BYTES]]
        # Guards differ, so that copying one to another shows. Read as floats they are small, not NaN.
        # Filling them with torch would wake its thread pool, which takes 10 ms on 16 cores.
        marks = bytearray().join(bytes([0x11 + index % 0x23]) * GUARD_BYTES for index in range(len(self._guards)))
        self._intact = torch.frombuffer(marks, dtype=torch.uint8).view(-1, GUARD_BYTES).to(arena.device)
        self._mend_guards()

    @classmethod
    def of_nothing(cls) -> Copies:
        """The copies of a call that has no array in an arena."""
        return cls(Layout("cpu", (), False), {}, [], None, {})

    def private(self) -> Copies:
        """Another set, in memory of its own. If there is no room for one, this set, restored."""
        copies = self
        if self._sources:
            import torch

            with contextlib.suppress(torch.OutOfMemoryError):
                arena = self._sources[0].new_empty(self._layout.size)
                copies = Copies(self._layout, self._all_slots, self._sources, arena, self._words)
        copies.restore()
        return copies

    def view(self, slot: Slot) -> Any:
        return slot.view(self._blocks[slot.block])

    def original(self, name: str) -> Any:
        return self.slots[name].view(self._sources[self.slots[name].block])

    def reset_of(self, block: int) -> tuple[int, int, int]:
        """What to pass to `Hardware.copy` to restore a block."""
        return self._blocks[block].data_ptr(), self._sources[block].data_ptr(), len(self._blocks[block])

    def restore(self, also_poison: Collection[str] = ()) -> None:
        for block, source in zip(self._blocks, self._sources, strict=True):
            block.copy_(source)
        for name in (*self.poisoned, *also_poison):
            self.slots[name].bytes_in(self._blocks[self.slots[name].block]).fill_(_POISON)

    def is_all_poison(self, name: str) -> bool:
        return int(self.slots[name].bytes_in(self._blocks[self.slots[name].block]).min()) == _POISON

    def mark(self, names: Sequence[str], everywhere: bool) -> Callable[[], list[str]]:
        """Mark these float arrays. After a run, the result says which have lost a mark, and spoils them in doing so.

        Two elements get other last bits. With `everywhere`, each element also loses a low bit of its mantissa, about as
        if it were rounded. That shows a write to any rows, and moves the answer. Places and bits differ by array, so
        that an output which follows an input does not come out with its own marks.
        """
        import torch

        places, cleared = {}, {}
        for index, name in enumerate(names):
            slot = self.slots[name]
            if everywhere:
                length = round(-math.log2(torch.finfo(getattr(torch, slot.dtype)).eps))
                byte, bit = divmod(max(0, length - _MARKED_BIT) + index % min(3, length), 8)
                cleared[name] = slot.bytes_in(self._blocks[slot.block])[..., byte].bitwise_and_(0xFF ^ 1 << bit), bit
            for element in marked_elements(slot.shape, index):
                at = slot.offset + sum(map(operator.mul, element, slot.strides))
                places[name, at] = self._blocks[slot.block][at : at + 1]
        for (name, _), last in places.items():
            last.copy_(torch.tensor([int(last) ^ (1 + names.index(name) % 3)], dtype=torch.uint8, device="cpu"))
        marks = {place: int(last) for place, last in places.items()}

        def read_marks() -> list[str]:
            lost = {place[0] for place, last in places.items() if int(last) != marks[place]}
            for last in places.values():
                last.zero_()
            # In place, as a temporary could be large.
            lost.update(name for name, (part, bit) in cleared.items() if bool(part.bitwise_and_(1 << bit).any()))
            return [name for name in names if name in lost]

        return read_marks

    def differs(self, name: str) -> bool:
        """Whether an array's copy holds something else than the caller's."""
        slot = self.slots[name]
        block, source = self._blocks[slot.block], self._sources[slot.block]
        return not (_same(block, source) or slot.bytes_in(block).equal(slot.bytes_in(source)))

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """Undo what the block writes."""
        saved = [spare_copy(block) for block in self._blocks]
        yield
        for block, content in zip(self._blocks, saved, strict=True):
            block.copy_(content)

    @contextlib.contextmanager
    def altered(self, changes: Mapping[str, Callable[[Any], object]]) -> Iterator[None]:
        """In the block, runs start from other contents. Each change writes into a private copy of its array."""
        before = self._sources, self.poisoned
        sources = list(self._sources)
        for block in {self.slots[name].block for name in changes}:
            sources[block] = sources[block].clone()
        for name, change in changes.items():
            change(self.slots[name].view(sources[self.slots[name].block]))
        self._sources, self.poisoned = sources, self.poisoned - changes.keys()
        try:
            yield
        finally:
            self._sources, self.poisoned = before

    @functools.cached_property
    def tables(self) -> set[str]:
        """The arrays that share a block with an address. A kernel follows those, so they must stay as they are."""
        holders = (self._layout.locate(Address(word)) for word in self._words)
        return {name for block in {each.block for each in holders if each} for name in self._names[block]}

    def refuse_foreign_addresses(self) -> None:
        """Raise `Unrepeatable` if a hook has put an address of the caller's into the copy of a table."""
        if not self._words:  # Candidates run in a worker, where such an address means nothing.
            return
        copies = [range(block.data_ptr(), block.data_ptr() + len(block) + 1) for block in self._blocks]
        for name, slot in self.slots.items():
            for address, _ in find_addresses(array := self.view(slot), makes_pointers=True):
                if not (any(address in copy for copy in copies) or are_two_counts(array, address)):
                    raise Unrepeatable(f"a hook or the grid fills {name} with addresses of memory that has no copy")

    def overrun(self) -> str | None:
        """Where a guard was written to, if anywhere. The guards are whole again afterwards."""
        if not self._guards:
            return None
        import torch

        # On the CPU, one large operation would wake torch's threads.
        if self._intact.is_cpu and all(map(_same, self._guards, self._intact)):
            return None
        found = torch.stack(self._guards)
        if _same(found.view(-1), self._intact.view(-1)):
            return None
        guard = int((found != self._intact).any(dim=1).nonzero()[0])
        self._mend_guards()
        return f"{'past the end' if guard % 2 else 'before the start'} of {' or '.join(self._names[guard // 2])}"

    def written(self) -> tuple[dict[str, Any], set[int]]:
        """The arrays that differ from the caller's, or that started as poison, and the blocks that hold them."""
        arrays: dict[str, Any] = {}
        blocks = set()
        for index, names in enumerate(self._names):
            block, source = self._blocks[index], self._sources[index]
            if self.poisoned.isdisjoint(names) and _same(block, source):
                continue
            blocks.add(index)
            slots = {name: self.slots[name] for name in names}
            filled = any(slot.fills(self._layout.blocks[index]) for slot in slots.values())
            for name, slot in slots.items():
                certain = name in self.poisoned or (filled and len(slots) == 1)
                if certain or not slot.bytes_in(block).equal(slot.bytes_in(source)):
                    arrays[name] = self.view(slot)
            if not filled:
                rest = spare_copy(block)
                for slot in slots.values():
                    slot.bytes_in(rest).copy_(slot.bytes_in(source))
                if not _same(rest, source.to(rest.device)):
                    arrays[_BEYOND + names[0]] = True
        order = {name: position for position, name in enumerate(self.slots)}
        return dict(sorted(arrays.items(), key=lambda item: order.get(item[0], len(order)))), blocks

    def drop(self) -> None:
        """Let go of the memory, which is about to be freed."""
        self._blocks, self._guards, self._sources, self._names = [], [], [], []
        vars(self).pop("_intact", None)

    def _mend_guards(self) -> None:
        for guard, intact in zip(self._guards, self._intact, strict=True):
            guard.copy_(intact)


def _relocated(
    layout: Layout, sources: Sequence[torch.Tensor], words: Mapping[int, int], base: int
) -> list[torch.Tensor]:
    """The blocks' contents, in which each address points to the copy in an arena at `base`."""
    import torch

    changes: dict[int, dict[int, int]] = {}
    for word, address in words.items():
        holder, target = layout.locate(Address(word)), layout.locate(Address(address))
        if holder is not None and target is not None:
            moved = base + layout.blocks[target.block].offset + target.offset
            changes.setdefault(holder.block, {})[holder.offset] = moved
    contents = list(sources)
    for block, moved_by_offset in changes.items():
        offsets, addresses = (
            torch.tensor(list(part), device="cpu") for part in zip(*moved_by_offset.items(), strict=True)
        )
        places = (offsets[:, None] + torch.arange(8, device="cpu")).view(-1)
        content = contents[block] = sources[block].clone()
        content[places.to(content.device)] = addresses.view(torch.uint8).to(content.device)
    return contents


def _same(first: torch.Tensor, second: torch.Tensor) -> bool:
    import torch

    if not (len(first) % 8 or first.data_ptr() % 8 or second.data_ptr() % 8):
        first, second = first.view(torch.int64), second.view(torch.int64)
    # In chunks, as the comparison makes a temporary.
    chunks = (slice(start, start + _CHUNK) for start in range(0, len(first), _CHUNK))
    return all(first[chunk].equal(second[chunk]) for chunk in chunks)


def spare_copy(tensor: Any) -> Any:
    """A copy on the same device, or on the CPU if that is full."""
    import torch

    try:
        return tensor.clone()
    except torch.OutOfMemoryError:
        return tensor.cpu()
