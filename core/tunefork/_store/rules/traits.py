"""Describes a function and its calls so that a sweep and a self-tuning function agree on them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from ..._model.arrays import find_arrays, is_array
from ..._model.problem import Problem
from ..digest import Digests, Unidentifiable, digest
from ..keys import concealed, portable

# A larger number is an address or a seed.
_MAX_SIZE = 1 << 32
_MAX_DEPTH, _MAX_ITEMS = 4, 16


def function_name(problem: Problem) -> str:
    """The function's own name. A sweep's `Kernel` may go by another."""
    function = problem.adapter.unwrap(problem.fn)
    return getattr(function, "__name__", None) or type(function).__name__


def function_source(problem: Problem, depends: Sequence[str | Path], digests: Digests) -> str:
    """A digest of the function's code and what it depends on, with or without `autotune`. Raises `Unidentifiable`."""
    # An adapter identifies a decorator by the one function inside it.
    essence = problem.adapter.identify(problem.fn)
    bare = essence[0] if isinstance(essence, list) and len(essence) == 1 else problem.fn
    code = [bare, *problem.adapter.dependencies(attrs.evolve(problem, timer=None))]
    parts = [(digests.of(each), digests.of_imports(each)) for each in code]
    return digest([digests.of_source(bare, None, depends), parts])


def traits_of(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What a rule knows of a call: integers, flags, each array's sizes and dtype, and digests of other values."""
    return dict(trait for name, value in arguments.items() for trait in _traits(name, value, 0))


def _traits(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if is_array(value):
        yield f"{name}.dtype", str(value.dtype).removeprefix("torch.")
        yield from ((f"{name}.shape[{axis}]", size) for axis, size in enumerate(value.shape) if type(size) is int)
    elif isinstance(value, tuple | list):
        if len(value) > _MAX_ITEMS or depth == _MAX_DEPTH:
            yield f"{name}.shape[0]", len(value)
        else:
            for index, item in enumerate(value):
                yield from _traits(f"{name}[{index}]", item, depth + 1)
    elif value is None or type(value) in (bool, int):
        if abs(value or 0) < _MAX_SIZE:
            yield name, value
    elif (array := next(iter(find_arrays([value])), None)) is not None:  # A tensor descriptor, say.
        yield from _traits(name, array, depth)
    elif not isinstance(value, float):
        with contextlib.suppress(Unidentifiable):
            yield name, concealed(portable(value))


def traits_that_give(sizes: Sequence[int], calls: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """The traits that are the smallest fixed multiple of a size in all these calls, each with that factor."""
    factors = {name: value // sizes[0] for name, value in calls[0].items() if type(value) is int and value >= sizes[0]}
    for size, call in zip(sizes, calls, strict=True):
        factors = {name: factor for name, factor in factors.items() if call.get(name) == factor * size}
    return {name: factor for name, factor in factors.items() if factor == min(factors.values())}


def size_in(traits: Mapping[str, Any], factors: Mapping[str, int]) -> int | None:
    """The size that a call's traits give by those factors. None if it has none of them, or if they disagree."""
    sizes = {-(-traits[name] // factor) for name, factor in factors.items() if type(traits.get(name)) is int}
    return sizes.pop() if len(sizes) == 1 else None
