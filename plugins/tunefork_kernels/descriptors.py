"""Tensor descriptors, through which a kernel has the copy engine (TMA) move whole tiles."""

from collections.abc import Iterable, Mapping
from typing import Any

from triton.tools.tensor_descriptor import TensorDescriptor

_ALIGNMENT = 16


def descriptor(named: Mapping[str, Any], group: Iterable[str], name: str, *tile: int) -> Any:
    """For the contiguous tensor `name`, with its leading dimensions merged until the tile has as many.

    None unless the config asks for TMA and the rows of all tensors in the group are aligned for it. So a config holds
    for any shape.
    """
    if not named.get("TMA") or not all(_aligned(named[each]) for each in group):
        return None
    tensor = named[name].flatten(0, -len(tile))
    return TensorDescriptor(tensor, list(tensor.shape), list(tensor.stride()), list(tile))


def _aligned(tensor: Any) -> bool:
    return not (tensor.data_ptr() % _ALIGNMENT or tensor.shape[-1] * tensor.element_size() % _ALIGNMENT)
