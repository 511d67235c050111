"""The sizes of a call. A key may leave them out, so a record lists those at which its winner has passed a check."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from .._model.arrays import find_arrays, is_array
from .._text import short_hash

# A larger number is an address or a seed.
_MAX_SIZE = 1 << 32
_MAX_DEPTH, _MAX_LISTED = 4, 16


def sizes_of(value: Any, depth: int = 0) -> Any:
    """What of some arguments may decide whether a config is right, apart from data: shapes, types, integers and flags.

    It is hashable and quick to make. A symbolic size is fixed to its present value.
    """
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int) or type(value).__name__ == "SymInt":
        return number if -_MAX_SIZE < (number := int(value)) < _MAX_SIZE else None
    if is_array(value):
        is_number = value.shape == () and type(value).__module__ == "numpy" and value.dtype.kind in "iu"
        return int(value) if is_number else (*[int(size) for size in value.shape], str(value.dtype), _is_dense(value))
    if isinstance(value, list) and len(value) > _MAX_LISTED and not is_array(value[0]):
        return len(value)  # It is data.
    if depth < _MAX_DEPTH and isinstance(value, tuple | list):
        return tuple([sizes_of(item, depth + 1) for item in value])
    if depth < _MAX_DEPTH and isinstance(value, dict):
        return tuple([(name, sizes_of(item, depth + 1)) for name, item in value.items() if isinstance(name, str)])
    # Any other object stands for the arrays and integers in it. So a tensor descriptor counts as its tensor does.
    numbers = [each for name, each in getattr(value, "__dict__", {}).items() if type(each) is int and name[:1] != "_"]
    parts = tuple([sizes_of(each) for each in (*find_arrays([value]), *numbers)])
    return parts[0] if len(parts) == 1 else parts


def _is_dense(array: Any) -> bool:
    if hasattr(array, "flags"):
        return bool(array.flags.c_contiguous)
    is_strided = str(getattr(array, "layout", "torch.strided")) == "torch.strided"
    return is_strided and hasattr(array, "is_contiguous") and bool(array.is_contiguous())


@attrs.frozen
class Sizes:
    """Two digests of a call's sizes. The texts that they hash are part of the store's format."""

    exact: str
    alike: str
    """Equal for calls whose sizes lie below the same powers of two, and divide by the same."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Sizes:
        sizes = sizes_of(dict(sorted(arguments.items())))
        return cls(short_hash(ascii(sizes))[:12], short_hash(f"like {_classes(sizes)!a}")[:12])


def _classes(sizes: Any) -> Any:
    if isinstance(sizes, tuple):
        return tuple(map(_classes, sizes))
    return ((sizes - 1).bit_length(), sizes & -sizes) if type(sizes) is int else sizes
