"""The specialisations that a key has been launched with while its winner was still to be found.

A key leaves out much that decides a binary: constants, alignment, whether a size divides by 16. A search compiles the
winner for its own call, and these say what else must be compiled before the winner takes over.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tunefork.kit import boundary

from ..internals import jit

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_MAX_VARIANTS = 64


class Variants:
    """Those of one autotuner, by key. It holds none of the program's memory."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, dict[object, Arguments | None]] = {}

    def note(self, key: Hashable, binary: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        seen, digest = self._by_key.setdefault(key, {}), getattr(binary, "hash", None)
        if digest not in seen and len(seen) < _MAX_VARIANTS:
            seen[digest] = None
            if len(seen) > 1:  # The first is the search's own.
                with contextlib.suppress(TypeError), boundary():
                    seen[digest] = _outline(tuple(args)), {name: _outline(each) for name, each in kwargs.items()}

    def pop(self, key: Hashable) -> list[Arguments]:
        return list(filter(None, self._by_key.pop(key, {}).values()))


class _Outline:
    """A tensor without its elements. It still has its device and its alignment."""

    def __init__(self, tensor: Any) -> None:
        self._meta = tensor.new_empty_strided(tensor.shape, tensor.stride(), device="meta")
        self.device, self._address, self._range = tensor.device, tensor.data_ptr(), tensor.untyped_storage().nbytes()

    def data_ptr(self) -> int:
        return int(self._address)

    def ptr_range(self) -> int:
        return int(self._range)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._meta, name)


def _outline(value: Any) -> Any:
    if isinstance(value, tuple):
        return jit.tuple_like(value, map(_outline, value))
    if hasattr(value, "new_empty_strided"):
        return _Outline(value)
    if hasattr(getattr(value, "base", value), "data_ptr"):
        raise TypeError("it holds a tensor")
    return value
