"""A launch's grid, block and shared bytes, from the values or functions that the user gave."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tunefork import UsageError

Numbers = tuple[int, ...]
# The lowest and highest values that any card takes. Beyond these, a number could wrap around on its way to the driver.
_LIMITS = {
    "grid": (0, (2**31 - 1, 65535, 65535)),
    "block": (1, (1024, 1024, 64)),
    "shared": (0, (2**31 - 1,)),
}


def cdiv(size: int, tile: int) -> int:
    """How many tiles cover a size."""
    return -(-size // tile)


class Rule:
    """One of "grid", "block" and "shared": its numbers, or a function of tunables and arguments, taken by name."""

    def __init__(self, what: str, given: Any) -> None:
        self.what, self.given = what, given
        parameters = inspect.signature(given).parameters.values() if callable(given) else ()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.names = tuple(each.name for each in named)
        self._required = tuple(each.name for each in named if each.default is each.empty)
        self._takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        if not callable(given):
            self._numbers(given)

    def __call__(self, values: Mapping[str, Any]) -> Numbers:
        """Three numbers, or for "shared" one."""
        return self.bind(values, values)(values)

    def takes(self, name: str) -> bool:
        return self._takes_all or name in self.names

    def bind(self, values: Mapping[str, Any], varying: Collection[str]) -> Callable[[Mapping[str, Any]], Numbers]:
        """The rule for values with the same names as these, of which only the `varying` may differ."""
        if missing := [name for name in self._required if name not in values]:
            raise UsageError(f"{self.what} takes {missing[0]!r}, which is none of {', '.join(values)}")
        names = [name for name in values if self.takes(name)]

        def evaluate(values: Mapping[str, Any]) -> Numbers:
            return self._numbers(self.given(**{name: values[name] for name in names}))

        if any(name in varying for name in names):
            return evaluate
        numbers = evaluate(values) if callable(self.given) else self._numbers(self.given)
        return lambda values: numbers

    def _numbers(self, given: Any) -> Numbers:
        least, most = _LIMITS[self.what]
        try:
            numbers = tuple(map(operator.index, given if isinstance(given, tuple | list) else (given,)))
        except TypeError:
            numbers = ()
        if not 0 < len(numbers) <= len(most):
            allowed = "an integer" if len(most) == 1 else "one to three integers"
            raise UsageError(f"{self.what} must be {allowed}: it is {given!r}")
        if min(numbers) < least or any(map(operator.gt, numbers, most)):
            raise UsageError(f"{self.what} must be from {least} to {' x '.join(map(str, most))}: it is {given!r}")
        return (*numbers, 1, 1)[: len(most)]
