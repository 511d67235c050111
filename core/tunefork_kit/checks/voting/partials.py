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
from ..tolerance import roundoff_of
from .sides import Experiments, Side, between

_Axes = tuple[int, ...]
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


def written(experiments: Experiments, sides: Sequence[Side]) -> dict[Side, torch.Tensor]:
    """For each side, the elements of the output that it writes. Of integers, only those that it changes.

    The runs start from the call's own contents, even where those have since been poisoned. They also start from junk,
    as a side may write what was there already.
    """
    observer, name = experiments.observer, experiments.name
    starts = [{name: lambda array: None}]
    if name in data.float_arrays(observer):
        starts.append(data.changes([name], data.junk))
    masks: dict[Side, torch.Tensor] = {}
    for changes, side in itertools.product(starts, sides):
        with observer.altered(changes):
            ((_, answer),) = experiments.answers([side], {})
            start = experiments.start(value := experiments.value(answer))
        changed = (value != start) & ((value == value) | (start == start))
        masks[side] = masks[side] | changed.to(masks[side].device) if side in masks else changed
    return masks


def are_like_scratch(experiments: Experiments, masks: Mapping[Side, torch.Tensor]) -> bool:
    """Whether one side has `written` far more of the output than another has, and other values."""
    counts = {side: count for side, mask in masks.items() if (count := int(mask.count_nonzero()))}
    return any(
        counts[large] >= _LEAST_GROWTH * counts[small]
        and _differ_where_both_write(experiments, small, large, masks[small] & masks[large])
        for small, large in itertools.permutations(counts, 2)
    )


def footprints(experiments: Experiments, masks: Mapping[Side, torch.Tensor]) -> dict[Side, torch.Tensor]:
    """For each side, those of the elements that it has `written` which hold a number other than zero."""
    values = {side: experiments.value(side.kept) for side in masks}
    return {side: masks[side] & (value != 0) & (value == value) for side, value in values.items()}


def same_totals(experiments: Experiments, used: Mapping[Side, torch.Tensor]) -> list[tuple[Side, Side]]:
    """The pairs of sides that cut the same result into different numbers of parts. `used` has their footprints.

    If the parts follow the inputs, so must the result: rows that always add up to one prove nothing.
    """
    counts = {side: int(mask.count_nonzero()) for side, mask in used.items()}
    by_count = sorted(used, key=counts.__getitem__)
    pairs = [(a, b) for a, b in itertools.combinations(by_count, 2) if 0 < counts[a] < counts[b]]
    pairs = [(a, b) for a, b in pairs if _is_finer_cut(b, a, used)]
    pairs = [(a, b) for a, b in pairs if _differ_where_both_write(experiments, a, b, used[a] & used[b])]
    if not pairs:
        return []
    given = {side: experiments.value(side.kept) for side in used}
    moved = {}
    if experiments.inputs:
        answers = experiments.answers(list(used), data.changes(experiments.inputs, data.jittered(0.5)))
        moved = {side: experiments.value(answer) for side, answer in answers}
    agree = functools.partial(_agree, roundoff_of(experiments.observer.dtypes[experiments.name]))
    for combine in _combinations(next(iter(given.values())), only_sums=not moved):
        first = {side: combine(value, used[side]) for side, value in given.items()}
        found = [(a, b) for a, b in pairs if agree(a, b, first[a], first[b])]
        if found and moved:
            second = {side: combine(value, used[side]) for side, value in moved.items()}
            found = [(a, b) for a, b in found if agree(a, b, second[a], second[b])]
            found = [(a, b) for a, b in found if not agree(a, a, first[a], second[a]) or given[a].equal(moved[a])]
        if found:
            return found
    return []


def _is_finer_cut(fine: Side, coarse: Side, used: Mapping[Side, torch.Tensor]) -> bool:
    """Whether a tunable explains why one side fills more places. A sum into the wrong rows has the right total too."""
    mine, theirs = used[fine], used[coarse].to(used[fine].device)
    if bool((theirs & ~mine).any()):
        return False
    first, other = fine.speaker.config, coarse.speaker.config
    if any(first[name] != other.get(name) and all(c.get(name) == first[name] for c in fine.members) for name in first):
        return True
    # Several numbers of splits give one answer when there is too little work for them. The last places then stay free.
    rows = (mine.movedim(axis, 0).reshape(size, -1).any(1) for axis, size in enumerate(mine.shape))
    return any(not each[-1] and each[: int(each.sum())].all() for each in (mine.reshape(-1), *rows))


def _combinations(
    like: torch.Tensor, only_sums: bool
) -> Iterator[Callable[[torch.Tensor, torch.Tensor], torch.Tensor]]:
    """Along each axis first, as that shows a small fault better than a total of everything does."""

    def combined(nothing: float, way: Callable[..., torch.Tensor], axes: _Axes, *parts: torch.Tensor) -> torch.Tensor:
        value, used = parts
        return way(value.double().where(used.to(value.device), nothing), axes).float()

    each_axis = [(axis,) for axis in range(like.dim()) if like.shape[axis] > 1]
    for axes in dict.fromkeys([*each_axis, tuple(range(like.dim()))]):
        for nothing, way in _COMBINATIONS[:1] if only_sums else _COMBINATIONS:
            yield functools.partial(combined, nothing, way, axes)


def _agree(roundoff: float, first: Side, second: Side, expected: torch.Tensor, actual: torch.Tensor) -> bool:
    """Each part was rounded to the output's type before it was combined."""
    tolerance = between(first, second)
    tolerance = attrs.evolve(tolerance, custom=None, rounding=max(tolerance.rounding or 0.0, roundoff))
    return not Expected(expected).strict_mismatch(actual, tolerance)


def _differ_where_both_write(experiments: Experiments, first: Side, second: Side, both: torch.Tensor) -> bool:
    """If not, one side merely leaves out some of the other's elements."""
    mine, theirs = (experiments.value(side.kept)[both] for side in (first, second))
    return not len(mine) or bool(Expected(mine).mismatch(theirs, attrs.evolve(between(first, second), custom=None)))
