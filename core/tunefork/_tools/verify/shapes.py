"""Lists the cases to try, the most telling first. It works on plain numbers."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import attrs

T = TypeVar("T")
Shape = Mapping[str, int]

_MAX_TILES = 12
_USUAL_TILES = (16, 32, 64)
_SMALL_PRIMES = (7, 5, 3, 11, 13)
_MIXED_SHAPES = 24
# A shape's volume may be so many times the default's, and one size so many times its own default.
_VOLUME_GROWTH, _SIZE_GROWTH = 2, 4
# However small the default is, these are harmless.
_SMALL_VOLUME, _SMALL_SIZE = 1 << 15, 1 << 14
# The other dtypes join in after this many shapes, and advance this many times more slowly than the first.
_DTYPE_DELAY, _DTYPE_PACE = 4, 3


@attrs.frozen
class Case:
    """One shape in one dtype. A dtype of None leaves the choice to the kernel."""

    sizes: tuple[tuple[str, int], ...]
    dtype: str | None

    @property
    def shape(self) -> dict[str, int]:
        return dict(self.sizes)

    def resized(self, sizes: Shape) -> Case:
        return Case(tuple({**self.shape, **sizes}.items()), self.dtype)

    def __str__(self) -> str:
        words = [*(f"{name}={size}" for name, size in self.sizes), self.dtype]
        return " ".join(filter(None, words)) or "its one shape"


@attrs.frozen
class Room:
    """How large a shape may be, so that none needs far more memory than the default."""

    default: Shape
    powers: Mapping[str, int]
    """The sizes that may vary, each with the power by which the arguments grow with it: 2 for a square's side."""

    def holds(self, shape: Shape) -> bool:
        if any(shape[name] > self.largest(name) for name in self.powers):
            return False
        return self._volume(shape) <= max(_VOLUME_GROWTH * self._volume(self.default), _SMALL_VOLUME)

    def largest(self, name: str) -> int:
        return max(_SIZE_GROWTH * self.default[name], _SMALL_SIZE) + 1

    def around(self, name: str, size: int) -> Shape | None:
        """The default shape with this one size, and the others halved as far as it takes to make room for it."""
        shape = {**self.default, name: size}
        while not self.holds(shape):
            others = [other for other in self.powers if other != name and shape[other] > 1]
            if not others:
                return None
            shape[max(others, key=shape.__getitem__)] //= 2
        return shape

    def _volume(self, shape: Shape) -> int:
        return math.prod(size ** self.powers.get(name, 1) for name, size in shape.items() if type(size) is int)


def spread(values: Sequence[T], count: int) -> list[T]:
    """At most `count` of the values, evenly spaced, with the first and the last."""
    if len(values) <= count:
        return list(values)
    return [values[step * (len(values) - 1) // (count - 1)] for step in range(count)]


def tile_sizes(values: Iterable[object]) -> list[int]:
    """Those of the tunables' values that may be tile sizes, in rising order."""
    flat = (part for value in values for part in (value if isinstance(value, tuple) else (value,)))
    return spread(sorted({value for value in flat if type(value) is int and value > 1}), _MAX_TILES)


def list_cases(room: Room, tiles: Sequence[int], dtypes: Sequence[str | None], seed: int) -> list[Case]:
    """Every shape in every dtype. The default comes first, and the other dtypes soon get their first turn."""
    shapes = _shapes(room, tiles or _USUAL_TILES, random.Random(seed))
    distinct = list(dict.fromkeys(tuple(shape.items()) for shape in shapes if shape and room.holds(shape)))
    turns = {Case(sizes, dtypes[0]): at for at, sizes in enumerate(distinct or [()])}
    for dtype in dtypes[1:]:
        turns |= {Case(sizes, dtype): _DTYPE_DELAY + _DTYPE_PACE * at for at, sizes in enumerate(distinct or [()])}
    return sorted(turns, key=turns.__getitem__)


def _shapes(room: Room, tiles: Sequence[int], rng: random.Random) -> Iterator[Shape | None]:
    default, names = room.default, list(room.powers)
    ragged = _ragged(room, tiles)
    yield default
    yield {**default, **dict.fromkeys(names, 1)}
    small = {**default, **{name: _SMALL_PRIMES[at % len(_SMALL_PRIMES)] for at, name in enumerate(names)}}
    yield small
    # One long size at a time is quick to run. And with many sizes, `ragged` has no room to make each long.
    for name in reversed(names):
        yield {**small, name: _prime_from(2 * tiles[-1] + 1, set())}
    yield ragged
    # A kernel that refuses odd values of one size has refused all of those, so each size also goes alone.
    for name in names:
        yield room.around(name, ragged[name])
    for name in names:
        yield room.around(name, 1)
    sizes = _awkward_sizes(tiles)
    mixed = _mixed(room, sizes, rng)
    for at, size in enumerate(sizes):
        yield {**default, **dict.fromkeys(names, size)}
        for name in names:
            yield room.around(name, size)
        if at < _MIXED_SHAPES:
            yield next(mixed, None)
    for name in names:
        for size in (default[name] + 1, max(1, default[name] - 1), 2 * default[name]):
            yield room.around(name, size)


def _ragged(room: Room, tiles: Sequence[int]) -> Shape:
    """A different prime for each size, past two of the largest tile if there is room: full tiles and then a tail."""
    wanted = {name: min(2 * tiles[-1] + 1, room.largest(name)) for name in room.powers}
    while True:
        shape, taken = dict(room.default), set[int]()
        for name, size in wanted.items():
            shape[name] = _prime_from(size, taken)
            taken.add(shape[name])
        if room.holds(shape) or all(size == 1 for size in wanted.values()):
            return shape
        name = max(wanted, key=lambda name: (wanted[name] > 1, wanted[name] / room.default[name]))
        wanted[name] = max(1, wanted[name] * 3 // 4)


def _prime_from(least: int, taken: set[int]) -> int:
    size = max(3, least)
    while size in taken or any(size % factor == 0 for factor in range(2, math.isqrt(size) + 1)):
        size += 1
    return size


def _awkward_sizes(tiles: Sequence[int]) -> list[int]:
    """The sizes below, at and above each tile and its multiples. Those just above find most, so they come first."""
    largest_first = tiles[::-1]
    sizes = [tile + step for step in (1, 0, -1) for tile in largest_first]
    sizes += [2, 3]
    # A tail of half a tile is still aligned, for kernels that take only aligned sizes or are compiled anew for them.
    sizes += [tile + tile // 2 for tile in largest_first]
    multiples = ((2, 1), (3, 0), (2, 0), (2, -1), (3, 1), (4, 1), (5, -1))
    sizes += [count * tile + step for count, step in multiples for tile in largest_first]
    return list(dict.fromkeys([*sizes, *_SMALL_PRIMES]))


def _mixed(room: Room, sizes: Sequence[int], rng: random.Random) -> Iterator[Shape]:
    """Shapes in which each size is awkward in its own way."""
    for _ in range(100 * _MIXED_SHAPES if len(room.powers) > 1 else 0):
        shape = {**room.default, **{name: rng.choice([1, *sizes]) for name in room.powers}}
        if room.holds(shape):
            yield shape
