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

Tensors = Mapping[str, Any]


class LostWrite(Unrepeatable):
    """A hook believes that it has written to the caller's tensor, and has not. No config may be launched."""


@contextlib.contextmanager
def room_to_repeat(tensors: Tensors) -> Iterator[None]:
    """For a block that repeats hooks. It refuses while none has run, and the first config can still be launched."""
    import torch

    sizes = [each.nbytes for each in tensors.values()]
    try:
        next(iter(tensors.values())).new_empty(sum(sizes) + _SPARE_COPIES * max(sizes), dtype=torch.uint8)
    except torch.OutOfMemoryError:
        raise Unrepeatable("there is no memory to see whether its hooks write on every call") from None
    try:
        yield
    except torch.OutOfMemoryError:
        raise LostWrite("a hook has run for tuning, and no memory is left to see whether it writes again") from None


def written_once(step: Callable[[], None], tensors: Tensors) -> dict[str, Any]:
    """The tensors in which a later call of a step skips a write of the first, with their contents after the first."""
    first, first_count = _counted_writes(step, tensors)
    always = first
    for _ in range(_REPEATS if first else 0):
        changed, count = _counted_writes(step, tensors)
        later = {**tensors, **changed}
        skipped = {name: new for name, new in first.items() if _skips(tensors[name], new, later[name])}
        # With as many writes as before, it may have drawn the old value by chance. That does not happen every time.
        if skipped and not 0 < first_count <= count:
            return skipped
        always = {name: new for name, new in always.items() if name in skipped}
    return always


def _counted_writes(step: Callable[[], None], tensors: Tensors) -> tuple[dict[str, Any], int]:
    """`writes`, and how many times the step has had PyTorch write to any tensor."""
    from ..internals.tensors import BeforeWrites

    calls = itertools.count()
    watch = BeforeWrites(lambda _: next(calls))

    def watched() -> None:
        with watch:
            step()

    return writes(watched, tensors), next(calls)


def writes(step: Callable[[], None], tensors: Tensors) -> dict[str, Any]:
    """The new contents of the tensors that a step changes. They are then put back."""
    before = {name: each.clone() for name, each in tensors.items()}
    try:
        step()
        before = {name: content for name, content in before.items() if not same_bytes(tensors[name], content)}
        return {name: tensors[name].clone() for name in before}
    finally:
        for name, content in before.items():
            assign(tensors[name], content)


def _skips(before: Any, first: Any, later: Any) -> bool:
    """Whether a later call's result differs from the first's, and only by what it has left as it was."""
    if same_bytes(first, later):
        return False
    before, first, later = map(bytes_of, (before, first, later))
    return bool(((later == first) | (later == before)).all())
