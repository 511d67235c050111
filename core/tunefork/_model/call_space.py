"""What a space may see of a call: plain values, and the layout of arrays.

It never sees an array's contents, as a key cannot hold those, and a config is chosen only once for each key.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import attrs

from .._errors import UsageError
from .arrays import is_array

# Values that cannot change. These have such a class among their bases.
_PLAIN = frozenset(
    {"NoneType", "int", "float", "str", "Enum", "dtype", "device", "generic", "SymInt", "SymFloat", "SymBool"}
)


@attrs.frozen
class Outline:
    """An array, as a space sees it."""

    shape: tuple[int, ...]
    dtype: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a space sees only an array's shape, ndim and dtype, and not {name}")


def taken_by(function: Callable[..., object], arguments: Collection[str] = ()) -> tuple[str, ...]:
    """The parameters that it must be given: those with no default, and those that name one of a call's arguments."""
    parameters = inspect.signature(function).parameters.values()
    named = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return tuple(each.name for each in named if each.default is each.empty or each.name in arguments)


def visible(name: str, arguments: Mapping[str, Any]) -> Any:
    """An argument of a call, as a space sees it."""

    def seen(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(seen, value))
        if any(kind.__name__ in _PLAIN for kind in type(value).__mro__):
            return value
        if not is_array(value):
            raise UsageError(f"a space sees numbers, texts and arrays, but {name} holds a {type(value).__name__}")
        return Outline(tuple(value.shape), value.dtype)

    if name not in arguments:
        raise UsageError(f"the space names {name!r}, which is no tunable, nor among the arguments that it is given")
    return seen(arguments[name])
