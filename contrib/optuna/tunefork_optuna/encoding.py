"""Translates between configs and Optuna's parameters."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from tunefork import Config, Space, UsageError

_ABSENT = object()
"""The value of a tunable that a config in a list leaves out."""
# Optuna computes with floats, which must still tell neighbouring ranks apart.
_MAX_RANKS = 1 << 40


class Axis:
    """One tunable. The sampler sees a number's rank, so that powers of two are evenly spaced, and else a category."""

    def __init__(self, name: str, values: Sequence[Any], by_value: bool) -> None:
        self.name = name
        self.ordered = isinstance(values, range) or all(map(_is_number, values))
        if isinstance(values, range):
            values = values if values.step > 0 else values[::-1]
        elif self.ordered:
            values = sorted(values)
        self.values = values
        self._positions = None if isinstance(values, range) else {value: at for at, value in enumerate(values)}
        self._stride = 1 if by_value else -(-len(values) // _MAX_RANKS)
        self._labels: Sequence[Any]
        self.distribution: BaseDistribution
        if self.ordered and not by_value:
            self._labels = range(-(-len(values) // self._stride))
        elif by_value or isinstance(values, range):
            self._labels = values
        else:
            self._labels = [_label(value, position) for position, value in enumerate(values)]
        if isinstance(self._labels, range):
            self.distribution = IntDistribution(self._labels[0], self._labels[-1], step=self._labels.step)
        else:
            self.distribution = CategoricalDistribution(self._labels)

    def position(self, config: Config) -> int:
        value = config.get(self.name, _ABSENT)
        return self.values.index(value) if self._positions is None else self._positions[value]

    def encode(self, config: Config) -> Any:
        return self._labels[self.position(config) // self._stride]

    def decode(self, label: Any) -> Any:
        if label not in self._labels:
            raise UsageError(f"the sampler chose {self.name}={label!r}, which is not in {self.distribution}")
        return self.values[self._labels.index(label) * self._stride]


class Encoding:
    """A space as Optuna's distributions, with one axis for each tunable that varies. Each study has one."""

    def __init__(self, space: Space, by_value: bool) -> None:
        """With `by_value` the sampler sees numbers as they are, as one must that the user has given values."""
        columns = dict(space.tunables)
        if space.explicit:
            # A list keeps the columns that it had before its constraints.
            columns = {name: [*dict.fromkeys(config.get(name, _ABSENT) for config in space)] for name in columns}
        self.axes = [Axis(name, values, by_value) for name, values in columns.items() if len(values) > 1]
        self.distributions = {axis.name: axis.distribution for axis in self.axes}
        self._first = {name: values[0] for name, values in columns.items()}

    def encode(self, config: Config) -> dict[str, Any]:
        return {axis.name: axis.encode(config) for axis in self.axes}

    def decode(self, params: Mapping[str, Any]) -> Config:
        values = {**self._first, **{axis.name: axis.decode(params[axis.name]) for axis in self.axes}}
        return Config({name: value for name, value in values.items() if value is not _ABSENT})


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and not math.isnan(value))


def _label(value: Any, position: int) -> Any:
    """Optuna copies and compares its categories, which only plain values are sure to survive."""
    return value if value is None or type(value) in (bool, str) or _is_number(value) else f"<value {position}>"
