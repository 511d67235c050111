"""Finds the writes that a hook skips as it believes them done, though they went to a copy or were undone."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tunefork.kit import Unrepeatable

from .grids import assign, bytes_of, same_bytes

# A hook that writes, and may keep notes, is repeated so many times to see whether it skips a write.
_REPEATS = 24
# Repeating takes one more copy of each tensor, and so many of the largest.
_SPARE_COPIES = 5
_MAX_HOST_BYTES = 4 << 30

Tensors = Mapping[str, Any]
Keep = Callable[[Any], Any]


class LostWrite(Unrepeatable):
    """A hook believes that it has written to the caller's tensor, and has not. No config may be launched."""


@contextlib.contextmanager
def repeating(tensors: Tensors) -> Iterator[Keep]:
    """For a block that repeats hooks. Gives what copies a tensor: on its device, or with no room to the host."""
    import torch

    sizes, first = [each.nbytes for each in tensors.values()], next(iter(tensors.values()))
    device = first.device
    try:
        if not first.is_cpu:
            first.new_empty(sum(sizes) + _SPARE_COPIES * max(sizes), dtype=torch.uint8)
    except torch.OutOfMemoryError:
        if sum(sizes) > _MAX_HOST_BYTES:  # No hook has run yet, so the first config can still be launched.
            raise Unrepeatable("there is no memory to see whether its hooks write on every call") from None
        device = torch.device("cpu")
    try:
        yield lambda tensor: tensor.to(device, copy=True)
    except torch.OutOfMemoryError:
        raise LostWrite("a hook has run for tuning, and no memory is left to see whether it writes again") from None


def written_once(step: Callable[[], None], tensors: Tensors, keep: Keep) -> dict[str, Any]:
    """The tensors in which a later call of a step skips a write of the first, with their contents after the first."""
    first, first_count = _counted_writes(step, tensors, keep)
    always = first
    for _ in range(_REPEATS if first else 0):
        changed, count = _counted_writes(step, tensors, keep)
        later = {**tensors, **changed}
        skipped = {name: new for name, new in first.items() if _skips(tensors[name], new, later[name])}
        # With as many writes as before, it may have drawn the old value by chance. That does not happen every time.
        if skipped and not 0 < first_count <= count:
            return skipped
        always = {name: new for name, new in always.items() if name in skipped}
    return always


def _counted_writes(step: Callable[[], None], tensors: Tensors, keep: Keep) -> tuple[dict[str, Any], int]:
    """`writes`, and how many times the step has had PyTorch write to any tensor."""
    from ..internals.tensors import BeforeWrites

    calls = itertools.count()
    watch = BeforeWrites(lambda _: next(calls))

    def watched() -> None:
        with watch:
            step()

    return writes(watched, tensors, keep), next(calls)


def writes(step: Callable[[], object], tensors: Tensors, keep: Keep) -> dict[str, Any]:
    """The new contents of the tensors that a step changes. They are then put back."""
    before = {name: keep(each) for name, each in tensors.items()}
    try:
        step()
        before = {name: content for name, content in before.items() if not same_bytes(tensors[name], content)}
        return {name: keep(tensors[name]) for name in before}
    finally:
        for name, content in before.items():
            assign(tensors[name], content)


def _skips(before: Any, first: Any, later: Any) -> bool:
    """Whether a later call's result differs from the first's, and only by what it has left as it was."""
    if same_bytes(later, first):
        return False
    before, first, later = [bytes_of(each.to(first.device)) for each in (before, first, later)]
    return bool(((later == first) | (later == before)).all())
