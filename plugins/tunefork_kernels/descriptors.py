"""Tensor descriptors, through which a kernel has the copy engine (TMA) move whole tiles."""

import math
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
    # A dimension of size 1 may have any stride.
    strides = [math.prod(tensor.shape[at + 1 :]) for at in range(len(tile))]
    return TensorDescriptor(tensor, list(tensor.shape), strides, list(tile))


def _aligned(tensor: Any) -> bool:
    row_bytes = tensor.shape[-1] * tensor.element_size()
    return bool(tensor.numel()) and not (tensor.data_ptr() % _ALIGNMENT or row_bytes % _ALIGNMENT)
