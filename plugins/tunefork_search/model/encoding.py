"""Turns configs into points, which is all that the Gaussian process sees of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tunefork import Config, Space

Floats = NDArray[np.float32]

# Up to this many values, each also counts as a category of its own: 1, 2 and 3 may well name three algorithms.
_MAX_CATEGORIES = 32
_FEW = 8
# How fast times are expected to change along each kind of feature, before any is measured.
_ORDERED, _SWITCH, _CATEGORY = 0.4, 0.1, 0.06
_ABSENT = object()


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


class _Axis:
    """The features of one tunable: its size if it is a number, and its category if it has few values."""

    def __init__(self, values: Sequence[Any]) -> None:
        numbers = [values[0], values[-1]] if isinstance(values, range) else list(filter(is_number, values))
        self._low, self._high = min(numbers, default=0), max(numbers, default=0)
        self._ordered = self._low < self._high
        varied = len(values) > 2 or not self._ordered
        self._categories = {v: i for i, v in enumerate(values)} if varied and len(values) <= _MAX_CATEGORIES else {}
        if not self._ordered and len(values) > _MAX_CATEGORIES:  # Too many to tell apart, so some share a feature.
            self._categories = {value: index % _MAX_CATEGORIES for index, value in enumerate(values)}
        self._width = min(len(self._categories), _MAX_CATEGORIES)
        # Hardware favours powers of two, where a list of sizes has others too.
        odd = [_is_odd(value) for value in values] if len(values) <= _MAX_CATEGORIES else []
        self.mixed = self._high > _FEW and any(odd) and odd.count(False) > 2
        self._long = self._ordered and len(values) > _MAX_CATEGORIES
        self.groups: list[tuple[int, float]] = []
        """For each group of its features, how many it has and the weight that they start with."""
        if self._ordered:
            self.groups.append((1, _ORDERED if len(values) > 2 else _SWITCH))
        if self._long:
            self.groups.append((1, _ORDERED))
        if self.mixed:
            self.groups.append((1, _CATEGORY))
        self.trends = len(self.groups)
        """How many of its first features a time may follow in a straight line."""
        if self._width:
            self.groups.append(
                (self._width, _SWITCH if not self._ordered else _CATEGORY / (3 if len(values) > _FEW else 1))
            )
        self.steps = [min(len(values) - 1, _FEW)] if self._ordered else [0.5**0.5] * self._width
        """See `Encoding.steps`. Its further features count for nothing."""
        self._rows: dict[Any, list[float]] = {}

    def features(self, value: Any) -> list[float]:
        if value not in self._rows:
            self._rows[value] = self._row(value)
        return self._rows[value]

    def _row(self, value: Any) -> list[float]:
        """A value's features, in the order of `groups`."""
        # None beside numbers usually means "no limit".
        number = min(max(value, self._low), self._high) if is_number(value) else self._high
        above, span = number - self._low, self._high - self._low
        offset = self._low if self._low > 0 else 1
        row = []
        if self._ordered:
            row.append(math.log1p(above / offset) / math.log1p(span / offset))
        if self._long:
            row.append(above / span)
        if self.mixed:
            row.append(float(_is_odd(value)))
        category = self._categories.get(value)
        return row + [0.5**0.5 if index == category else 0.0 for index in range(self._width)]


def _is_odd(value: object) -> bool:
    return type(value) is int and value.bit_count() > 1


class Encoding:
    """Turns the configs of one space into rows of features. Each surrogate has one."""

    def __init__(self, space: Space) -> None:
        self._axes: Mapping[str, _Axis] = {
            name: _Axis(values) for name, values in space.tunables.items() if len(values) > 1 or space.explicit
        }
        groups = [group for axis in self._axes.values() for group in axis.groups]
        self.groups = np.repeat(np.arange(len(groups)), [width for width, _ in groups])
        """For each feature, its group. A group shares one weight."""
        self.weights = np.array([weight for _, weight in groups], dtype=float)
        self.trends: list[int] = []
        self.oddities: list[int] = []
        """The features that say that a size is no power of two."""
        self.steps = np.zeros(len(self.groups))
        """For each feature, how many steps from value to value a difference of 1 stands for."""
        start = 0
        for axis in self._axes.values():
            self.steps[start : start + len(axis.steps)] = axis.steps
            self.trends += range(start, start + axis.trends)
            if axis.mixed:
                self.oddities.append(start + axis.trends - 1)
            start += sum(width for width, _ in axis.groups)

    def encode(self, configs: Sequence[Config]) -> Floats:
        columns = [np.zeros((len(configs), 0), dtype=np.float32)]
        for name, axis in self._axes.items():
            seen: dict[Any, int] = {}
            positions = [seen.setdefault(config.get(name, _ABSENT), len(seen)) for config in configs]
            width = sum(width for width, _ in axis.groups)
            table = np.array([axis.features(value) for value in seen], dtype=np.float32).reshape(len(seen), width)
            columns.append(table[positions])
        return np.hstack(columns)
