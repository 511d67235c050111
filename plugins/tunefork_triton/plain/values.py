"""What is known of a value in a kernel without running it, and how arithmetic carries that along."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs

_LITERALS = (bool, int, float, str, type(None))


@attrs.frozen(eq=False)
class Known:
    """A value that the compiler has too: a constant, a module or a function."""

    value: Any

    @property
    def is_literal(self) -> bool:
        return isinstance(self.value, _LITERALS)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Known):
            return False
        return self.value is other.value or (self.is_literal and other.is_literal and self.value == other.value)


@attrs.frozen(kw_only=True)
class Value:
    """Where a value comes from. A *tile* is a constant of the kernel that may be the length of its blocks."""

    names: frozenset[str] = frozenset()
    """The parameters that it is computed from. What is read from memory has none."""
    multiple_of: frozenset[str] = frozenset()
    """The tiles that it is a plain multiple or part of, as in `2 * BLOCK`."""
    counts: frozenset[str] = frozenset()
    """The tiles that it is a number of, as in `n // BLOCK`. Multiplying by the tile undoes that."""
    axes: frozenset[int] = frozenset()
    """The axes of the grid whose program ID it holds, not yet multiplied by any tile."""
    moves_with: frozenset[str] = frozenset()
    """The tiles from one of which to the next it changes, and the `while` loops in whose rounds it does."""
    spans: frozenset[str] = frozenset()
    """The tiles for each of whose elements it has one of its own, as in `arange(0, BLOCK)`."""
    is_loaded: bool = False
    is_quotient: bool = False
    """Whether a position was divided on the way, as for looking up its page."""
    elements: int = 1
    """How many elements it has at least, with the tiles as written."""
    as_written: int | None = None
    """If it is a tile itself, the value that the launch gives that."""
    known: Known | None = None
    items: tuple[Value, ...] | None = None
    """The parts of a tuple."""

    def equals(self, literal: object) -> bool:
        return self.known is not None and self.known.value is literal


def bare(value: Any) -> Any:
    """The x of `tl.constexpr(x)`. Any other value stays as it is."""
    return value.value if type(value).__name__ == "constexpr" else value


def constant(value: Any) -> Value:
    return Value(known=Known(bare(value)))


def mixed(values: Iterable[Value]) -> Value:
    """The result of an operation that has no rule of its own."""
    return functools.reduce(_mix, values, Value())


def _mix(first: Value, second: Value) -> Value:
    return Value(
        names=first.names | second.names,
        counts=first.counts | second.counts,
        axes=first.axes | second.axes,
        moves_with=first.moves_with | second.moves_with,
        spans=first.spans | second.spans,
        is_loaded=first.is_loaded or second.is_loaded,
        is_quotient=first.is_quotient or second.is_quotient,
    )


def either(first: Value, second: Value) -> Value:
    """A variable that holds one or the other, after a branch or a loop."""
    if first == second:
        return first
    items = None
    if first.items is not None and second.items is not None and len(first.items) == len(second.items):
        items = tuple(map(either, first.items, second.items))
    return attrs.evolve(_mix(first, second), multiple_of=first.multiple_of | second.multiple_of, items=items)


def product(first: Value, second: Value) -> Value:
    both, tiles = _mix(first, second), first.multiple_of | second.multiple_of
    is_plain = not (both.axes or both.counts or both.is_loaded)
    return attrs.evolve(
        both,
        multiple_of=tiles if is_plain else frozenset(),
        counts=both.counts - tiles,
        axes=frozenset() if tiles else both.axes,
        moves_with=both.moves_with | tiles if both.axes else both.moves_with,
    )


def quotient(dividend: Value, divisor: Value) -> Value:
    """Also a remainder. What the divisor counts is not passed on, as in `pid // cdiv(N, BLOCK_N)`.

    A quotient of a tile's start stands for the whole tile, and so counts as the tile's number does.
    """
    return attrs.evolve(
        _mix(dividend, divisor),
        multiple_of=dividend.multiple_of,
        counts=dividend.counts | divisor.multiple_of | (dividend.moves_with - dividend.spans),
        is_quotient=bool(dividend.moves_with & dividend.spans),
    )


def argument(args: Sequence[Value], kwargs: Mapping[str, Value], position: int, name: str) -> Value:
    """The argument of a call that has this position or this name."""
    return args[position] if position < len(args) else kwargs.get(name, Value())
