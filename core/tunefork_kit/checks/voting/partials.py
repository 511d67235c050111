"""Recognises an output that holds one partial result for each tile, whose layout rightly differs by config."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs
import torch

from .. import data
from ..compare import Expected
from ..observer import Change
from ..tolerance import roundoff_of
from .sides import Experiments, Side, between

BySide = Mapping[Side, torch.Tensor]
_Axes = tuple[int, ...]
_Combine = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""Combines the parts of an output that a mask picks."""
# The ways in which a host combines partial results, each with the value that stands for no part.
_COMBINATIONS: list[tuple[float, Callable[[torch.Tensor, _Axes], torch.Tensor]]] = [
    (0.0, torch.sum),
    (-math.inf, torch.amax),
    (math.inf, torch.amin),
    (-math.inf, torch.logsumexp),
    (-math.inf, lambda parts, axes: torch.logsumexp(parts * math.log(2), axes)),
]
# Scratch grows with a tile or a number of splits. A real output's size differs less, as by a tail that is left out.
_LEAST_GROWTH = 1.5
# Two full outputs differ by less than this in their counts of non-zero elements, as a few cancel by chance.
_MORE_PARTS = 1.05
# Two configs that work out one value in fp32 lie this close.
_SAME_VALUE = 1e-5


def written(experiments: Experiments, sides: Sequence[Side]) -> dict[Side, torch.Tensor]:
    """For each side, the elements of the output that it writes. Of integers, only those that it changes.

    The runs start from the call's own contents, even where those have since been poisoned. They also start from junk,
    as a side may write what was there already.
    """
    observer, name = experiments.observer, experiments.name
    starts: list[dict[str, Change]] = [{name: lambda array: None}]
    if name in data.float_arrays(observer):
        starts.append(data.changes([name], data.junk))
    masks: dict[Side, torch.Tensor] = {}
    for changes, side in itertools.product(starts, sides):
        with observer.altered(changes):
            ((_, answer),) = experiments.answers([side], {})
            value, start = experiments.value(answer), experiments.start()
        changed = (value != start) & ((value == value) | (start == start))
        masks[side] = masks[side] | changed if side in masks else changed
    return masks


def are_like_scratch(masks: BySide, values: BySide) -> bool:
    """Whether one side has `written` far more of the output than another has, and other values."""
    counts = {side: count for side, mask in masks.items() if (count := int(mask.count_nonzero()))}
    return any(
        counts[large] >= _LEAST_GROWTH * counts[small]
        and _differ_where_both_write(small, large, values, masks)
        and not _are_among(values[small][masks[small]], values[large][masks[large]])
        for small, large in itertools.permutations(counts, 2)
    )


def footprints(masks: BySide, values: BySide) -> dict[Side, torch.Tensor]:
    """For each side, those of the elements that it has `written` which hold a number other than zero."""
    return {side: masks[side] & (value != 0) & (value == value) for side, value in values.items()}


def same_totals(
    experiments: Experiments, masks: BySide, given: BySide, used: BySide, other_data: Mapping[str, Change] | None
) -> list[tuple[Side, Side]]:
    """The pairs of sides that have `written` the same result in different numbers of parts, as their `given` values.

    The results must also agree after the changes in `other_data`, if there are any to be had. If the parts follow the
    inputs, so must the result: rows that always add up to one prove nothing. `used` has their `footprints`.
    """
    counts = {side: int(mask.count_nonzero()) for side, mask in used.items()}
    by_count = sorted(used, key=counts.__getitem__)
    pairs = [(a, b) for a, b in itertools.combinations(by_count, 2) if 0 < _MORE_PARTS * counts[a] <= counts[b]]
    # The larger tiles of a triangle reach further, to where the smaller ones write zeros.
    pairs = [(a, b) for a, b in pairs if _is_finer_cut(b, a, used) or _is_finer_cut(b, a, masks)]
    pairs = [(a, b) for a, b in pairs if _differ_where_both_write(a, b, given, used)]
    if not pairs:
        return []
    moved = {} if other_data is None else experiments.values(list(used), other_data)
    rolled = functools.cache(lambda: experiments.values(list(used), data.changes(experiments.inputs, data.rolled)))
    roundoff = roundoff_of(experiments.observer.dtypes[experiments.name])
    agree = functools.partial(_agree, roundoff)
    for way, axes, combine in _combinations(next(iter(given.values())), only_sums=not moved):
        first = {side: combine(value, used[side]) for side, value in given.items()}
        # The other ways hardly notice a few parts more or less, and give much the same for any values of one spread.
        found = [(a, b) for a, b in pairs if way is torch.sum or _LEAST_GROWTH * counts[a] <= counts[b]]
        found = [(a, b) for a, b in found if agree(a, b, first[a], first[b])]
        if way in (torch.amax, torch.amin):  # An extreme is one value, rounded once.
            found = [(a, b) for a, b in found if not _differ_beyond(roundoff, first[a], first[b])]
        if found and moved:
            second = {side: combine(value, used[side]) for side, value in moved.items()}
            found = [(a, b) for a, b in found if agree(a, b, second[a], second[b])]
            stuck = {a for a, _ in found if agree(a, a, first[a], second[a]) and not given[a].equal(moved[a])}
            found = [(a, b) for a, b in found if a not in stuck or _differ_beyond(roundoff, first[a], second[a])]
        if found and way is not torch.sum:  # A side that loses some parts may have kept the largest by chance.
            third = {side: combine(value, used[side]) for side, value in rolled().items()}
            found = [(a, b) for a, b in found if agree(a, b, third[a], third[b])]
        if found and way is torch.amin:
            found = [(a, b) for a, b in found if not _is_mostly_last(combine, axes, used[b], [given[b], rolled()[b]])]
        if found:
            return found
    return []


def _is_mostly_last(combine: _Combine, axes: _Axes, used: torch.Tensor, values: Sequence[torch.Tensor]) -> bool:
    """Whether last parts hold most minima. Tiles of any size may end in one short tile, whose sum is the least."""
    inner = used
    for axis in axes:
        is_inner = used.flip(axis).cumsum(axis).flip(axis) > 1
        inner = inner & is_inner if bool(is_inner.any()) else inner
    some, whole = (torch.stack([combine(value, mask) for value in values]) for mask in (inner, used))
    return 2 * int((some != whole).sum()) > int(whole.isfinite().sum())


def _differ_beyond(roundoff: float, first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two totals of a narrow type differ by more than the rounding of their parts can make them."""
    return roundoff > 0 and bool(((first - second).abs() > 3 * roundoff * first.abs().nan_to_num(0, 0).max()).any())


def _is_finer_cut(fine: Side, coarse: Side, used: BySide) -> bool:
    """Whether a tunable explains why one side fills more places. A sum into the wrong rows has the right total too."""
    mine, theirs = used[fine], used[coarse]
    if bool((theirs & ~mine).any()) or mine.equal(theirs):
        return False
    first, other = fine.speaker.config, coarse.speaker.config
    if any(first[name] != other.get(name) and all(c.get(name) == first[name] for c in fine.members) for name in first):
        return True
    # Several numbers of splits give one answer when there is too little work for them. The last places then stay free.
    rows = (mine.movedim(axis, 0).reshape(size, -1).any(1) for axis, size in enumerate(mine.shape))
    return any(not each[-1] and each[: int(each.sum())].all() for each in (mine.reshape(-1), *rows))


def _are_among(some: torch.Tensor, others: torch.Tensor) -> bool:
    """Whether some values are found among others, and not by chance. A wrong index has then only misplaced them."""
    known = others.double().sort().values

    def share_found(values: torch.Tensor) -> float:
        slack = _SAME_VALUE * values.abs()
        below, above = torch.searchsorted(known, values - slack), torch.searchsorted(known, values + slack, right=True)
        return float((above > below).double().mean())

    # Values of a narrow type, which are few, meet by chance. They then do so with their signs flipped or doubled too.
    return share_found(some.double()) > 0.9 and max(share_found(some.double() * factor) for factor in (-1, 2)) < 0.5


def _combinations(like: torch.Tensor, only_sums: bool) -> Iterator[tuple[object, _Axes, _Combine]]:
    """Along each axis first, as that shows a small fault better than a total of everything does."""

    def combined(nothing: float, way: Callable[..., torch.Tensor], axes: _Axes, *parts: torch.Tensor) -> torch.Tensor:
        value, used = parts
        return way(value.double().where(used, nothing), axes).float()

    each_axis = [(axis,) for axis in range(like.dim()) if like.shape[axis] > 1]
    for axes in dict.fromkeys([*each_axis, tuple(range(like.dim()))]):
        for nothing, way in _COMBINATIONS[:1] if only_sums else _COMBINATIONS:
            yield way, axes, functools.partial(combined, nothing, way, axes)


def _agree(roundoff: float, first: Side, second: Side, expected: torch.Tensor, actual: torch.Tensor) -> bool:
    """Each part was rounded to the output's type before it was combined."""
    tolerance = between(first, second)
    tolerance = attrs.evolve(tolerance, custom=None, rounding=max(tolerance.rounding or 0.0, roundoff))
    return not Expected(expected).strict_mismatch(actual, tolerance)


def _differ_where_both_write(first: Side, second: Side, values: BySide, masks: BySide) -> bool:
    """If not, one side merely leaves out some of the other's elements."""
    both = masks[first] & masks[second]
    mine, theirs = (values[side][both] for side in (first, second))
    return not len(mine) or bool(Expected(mine).mismatch(theirs, attrs.evolve(between(first, second), custom=None)))
