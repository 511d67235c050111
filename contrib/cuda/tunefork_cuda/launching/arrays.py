"""PyTorch's and CuPy's arrays: where they lie, and which stream their library is using."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal

from tunefork import UsageError

from ..internals.torch_stream import stream_getter


def _library_of(kind: type) -> Literal["torch", "cupy"] | None:
    """None for a type that is no array of either. What stands for an array in a worker counts as a tensor."""
    if hasattr(kind, "data_ptr"):
        return "torch"
    is_cupy = any((each.__module__.partition(".")[0], each.__name__) == ("cupy", "ndarray") for each in kind.__mro__)
    return "cupy" if is_cupy else None


library_of: Callable[[type], Literal["torch", "cupy"] | None] = functools.cache(_library_of)


def is_array(value: object) -> bool:
    return library_of(type(value)) is not None


def address_getter(array: Any) -> Callable[[Any], int]:
    """A function that gives the address of any array of this type."""
    return type(array).data_ptr if library_of(type(array)) == "torch" else operator.attrgetter("data.ptr")


def kind_of(value: Any) -> object:
    """All that decides how a value is passed. A launcher serves every call whose values are of the same kinds."""
    library = library_of(kind := type(value))
    if library is None:
        return kind
    return kind, value.dtype, value.device if library == "torch" else value.device.id


def layout_of(array: Any) -> Hashable:
    return tuple(array.shape), array.stride() if library_of(type(array)) == "torch" else array.strides


def place_of(kernel: str, values: Mapping[str, Any]) -> str:
    """The one device that holds the arrays among these values, as PyTorch spells it."""
    places = {name: _place(name, value) for name, value in values.items() if is_array(value)}
    if not places:
        raise UsageError(f"{kernel} needs a PyTorch or CuPy array among its arguments, which says where it runs")
    if len(set(places.values())) > 1:
        listed = ", ".join(f"{name} is on {place}" for name, place in places.items())
        raise UsageError(f"the arrays of {kernel} must be on one GPU: {listed}")
    return next(iter(places.values()))


def card_and_stream(kernel: str, values: Mapping[str, Any]) -> tuple[int, Callable[[], int]]:
    """The index of the arrays' card, and a function for the current stream there of the first array's library."""
    kind, _, number = (place := place_of(kernel, values)).partition(":")
    if kind != "cuda":
        raise UsageError(f"{kernel} needs arrays on an NVIDIA GPU, but these are on {place}")
    index, first = int(number), next(filter(is_array, values.values()))
    if library_of(type(first)) == "torch":
        return index, functools.partial(stream_getter(), index)
    current_stream = sys.modules["cupy"].cuda.get_current_stream
    return index, lambda: current_stream(index).ptr


def _place(name: str, array: Any) -> str:
    if library_of(type(array)) == "cupy":
        return f"cuda:{array.device.id}"
    tensor = sys.modules["torch"].Tensor
    # The address of a fake tensor, or of one that wraps others, may well be 0.
    if getattr(type(array), "__torch_dispatch__", None) is not tensor.__torch_dispatch__:
        kind = type(array).__name__
        raise UsageError(f"{name} is a {kind}, which has no memory to launch on: wrap the launch in a custom_op")
    return str(array.device)
