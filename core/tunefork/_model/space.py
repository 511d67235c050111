"""The set of configs to choose from."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from itertools import islice, product
from types import MappingProxyType
from typing import Any

import attrs

from .._errors import BadSetting, UsageError, describe
from .call_space import taken_by, visible
from .config import Config, as_config

# Sampling ends after this many draws in a row that break a constraint.
MAX_MISSES = 200_000
# After so many, each further one is matched by some steps of a walk through the space, which may end far sooner.
_SPARSE_MISSES, _STEPS_PER_MISS, _MAX_WALKED = 32, 8, 100_000
# A tunable with more values than this also has far neighbours, so that a descent crosses it quickly.
_SHORT_AXIS = 16
# Up to this size the store knows constraints by what they allow. It is part of the store's format.
_MAX_SPELT_OUT = 10_000


def pow2(low: int, high: int) -> tuple[int, ...]:
    """The powers of two from `low` to `high`, both included."""
    whole = isinstance(low, int) and isinstance(high, int) and low >= 1
    values = tuple(1 << bit for bit in range(high.bit_length()) if low <= 1 << bit <= high) if whole else ()
    if not values:
        raise UsageError(f"pow2({low!r}, {high!r}) is empty: give whole numbers from 1 up, around a power of two")
    return values


@attrs.frozen
class _Constraint:
    """A test that `Space.where` has added, with the names of the tunables that it takes."""

    test: Callable[..., object]
    names: tuple[str, ...]

    def holds(self, values: Mapping[str, Any]) -> bool:
        given = {name: values[name] for name in self.names if name in values}
        try:
            return bool(self.test(**given))
        except Exception as error:
            raise UsageError(f"a constraint failed on {Config(given)}: {describe(error)}") from error


class Space:
    """Every combination of the tunables' values, less those that break a constraint.

    A tunable takes a list, a `range`, `pow2(...)` or one fixed value. Configs are made on demand, so size is no limit.
    """

    arguments: tuple[str, ...] = ()
    """The arguments of the call that it depends on. If there are any, it has configs only through `for_call`."""
    _made_from: tuple[Space, Callable[..., object]] | None = None

    def __init__(self, /, **tunables: Any) -> None:
        self._axes = {name: _axis(name, values) for name, values in tunables.items()}
        self._constraints: tuple[_Constraint, ...] = ()
        self._listed: dict[Config, None] | None = None

    @classmethod
    def of(cls, configs: Iterable[object]) -> Space:
        """An explicit list of mappings or `triton.Config`s, in the order given and without repeats."""
        if isinstance(configs, Mapping) and isinstance(next(iter(configs), None), str):
            raise UsageError("Space.of takes a list of configs: for a dict of tunables, write Space(**tunables)")
        listed = dict.fromkeys(map(as_config, configs))
        if not listed:
            raise UsageError("the space is empty: the list has no configs")
        columns: dict[str, list[Any]] = {}
        for config in listed:
            for name, value in config.items():
                columns.setdefault(name, []).append(value)
        space = cls(**columns)
        space._listed = listed
        return space

    def where(self, constraint: Callable[..., object]) -> Space:
        """A new space of the configs for which `constraint` is true. It takes tunables and arguments by name."""
        if not callable(constraint):
            raise UsageError(f"where() takes a function of tunables, such as lambda BM: BM > 16, not {constraint!r}")
        space = self._narrowed(constraint, ())
        space._made_from = self, constraint
        return space

    def _narrowed(self, constraint: Callable[..., object], arguments: Collection[str]) -> Space:
        taken = [name for name in taken_by(constraint, arguments) if name not in self._axes]
        if wanted := tuple(dict.fromkeys([*self.arguments, *taken])):

            def make(**given: Any) -> Space:
                bound = functools.partial(constraint, **{name: given[name] for name in taken})
                return self.for_call(given)._narrowed(bound, ())

            return _OfCall(self._axes, wanted, make)
        parameters = inspect.signature(constraint).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        added = _Constraint(constraint, tuple(name for name in self._axes if takes_all or name in parameters))
        space = copy.copy(self)
        space._made_from = None
        if self._listed is None:
            space._constraints = (*self._constraints, added)
        else:
            space._listed = {config: None for config in self._listed if added.holds(config)}
        return space

    def for_call(self, arguments: Mapping[str, Any]) -> Space:
        """The space for a call, given its arguments by name."""
        return self

    @property
    def tunables(self) -> Mapping[str, Sequence[Any]]:
        """Each tunable's values, in the order given."""
        return MappingProxyType(self._axes)

    @property
    def explicit(self) -> bool:
        """Whether the space was made by `Space.of`."""
        return self._listed is not None

    @property
    def size(self) -> int:
        """An upper bound on the number of configs: constraints on a product are not counted."""
        return math.prod(map(len, self._axes.values())) if self._listed is None else len(self._listed)

    def __contains__(self, config: object) -> bool:
        if not isinstance(config, Mapping):
            return False
        if self._listed is not None:
            return as_config(config) in self._listed
        return (
            config.keys() == self._axes.keys()
            and all(_holds(values, config[name]) for name, values in self._axes.items())
            and all(constraint.holds(config) for constraint in self._constraints)
        )

    def __iter__(self) -> Iterator[Config]:
        """Every config in a fixed order. A constraint cuts off a branch as soon as its tunables are set."""
        if self._listed is not None:
            return iter(self._listed)
        return (config for config in self._walk() if config is not None)

    def _walk(self) -> Iterator[Config | None]:
        """Every config in order, and None for each branch that a constraint cuts off, so that no step takes long."""
        names = list(self._axes)
        due: list[list[_Constraint]] = [[] for _ in range(len(names) + 1)]
        for constraint in self._constraints:
            due[max((names.index(name) + 1 for name in constraint.names), default=0)].append(constraint)

        def extend(values: dict[str, Any]) -> Iterator[Config | None]:
            depth = len(values)
            if not all(constraint.holds(values) for constraint in due[depth]):
                yield None
            elif depth == len(names):
                yield Config(values)
            else:
                for value in self._axes[names[depth]]:
                    yield from extend({**values, names[depth]: value})

        return extend({})

    def sample(self, rng: random.Random) -> Iterator[Config]:
        """The configs in uniformly random order, each once.

        It ends early after 200,000 invalid draws in a row, unless the space can be listed in 1.6 million steps.
        """
        listed = None if self._listed is None else list(self._listed)
        misses, drawn, walk = 0, set(), self._walk()
        walked: list[Config] = []
        for index in _shuffled(self.size, rng):
            if listed is not None:
                yield listed[index]
                continue
            values = {}
            for name, axis in self._axes.items():
                index, position = divmod(index, len(axis))
                values[name] = axis[position]
            if all(constraint.holds(values) for constraint in self._constraints):
                misses = 0
                config = Config(values)
                drawn.add(config)
                yield config
                continue
            misses += 1
            if misses >= MAX_MISSES:
                return
            if misses > _SPARSE_MISSES and len(walked) < _MAX_WALKED:
                steps = list(islice(walk, _STEPS_PER_MISS))
                walked += (config for config in steps if config is not None)
                if not steps:
                    rng.shuffle(walked)
                    yield from (config for config in walked if config not in drawn)
                    return

    def neighbours(self, config: Mapping[str, Any]) -> Iterator[Config]:
        """The configs that differ in one tunable: the next valid number either way, or any other category."""
        for name, axis in self._axes.items():
            if name not in config or not _holds(axis, config[name]):
                continue
            for direction in _directions(axis, config[name]):
                moves = (Config({**config, name: value}) for value in direction)
                if (found := next((move for move in moves if move in self), None)) is not None:
                    yield found

    def __tunefork_identity__(self) -> object:
        """The code of a constraint counts only where it must, as bytecode changes with the version of Python."""
        if self._listed is not None:
            return list(self._listed)
        if not self._constraints or self.size > _MAX_SPELT_OUT:
            return self._axes, [constraint.test for constraint in self._constraints]
        points = (dict(zip(self._axes, values, strict=True)) for values in product(*self._axes.values()))
        return self._axes, bytes(all(each.holds(point) for each in self._constraints) for point in points).hex()

    def __repr__(self) -> str:
        if self._listed is not None:
            return f"<Space of {len(self._listed)} listed configs>"
        axes = ", ".join(f"{name}={values!r}" for name, values in self._axes.items())
        return f"Space({axes})" + ".where(...)" * len(self._constraints)


class _OfCall(Space):
    """A space that depends on a call. `make` gives it from the `arguments` that it names."""

    def __init__(self, axes: dict[str, Any], arguments: tuple[str, ...], make: Callable[..., object]) -> None:
        self._axes, self.arguments, self._make = axes, arguments, make

    @property
    def _listed(self) -> None:  # type: ignore[override]
        """All that lists or counts configs asks for this first."""
        raise UsageError(f"this space has no configs without a call's {', '.join(self.arguments)}: use for_call()")

    def for_call(self, arguments: Mapping[str, Any]) -> Space:
        given = {name: visible(name, arguments) for name in self.arguments}
        try:
            return as_space(seeing(self._make(**given), given), given)
        except Exception as error:
            raise BadSetting(f"the space for {Config(given)}: {describe(error)}") from error

    def __tunefork_identity__(self) -> object:
        return self._make

    def __repr__(self) -> str:
        return f"<Space that depends on {', '.join(self.arguments)}>"


def seeing(space: Any, arguments: Collection[str]) -> Any:
    """A space, or a function that gives one, for calls that have these arguments. Any other value as it is.

    Until then, there is no telling whether a parameter that has a default is meant to be an argument.
    """
    if callable(space):
        return _OfCall({}, names, space) if (names := taken_by(space, arguments)) else as_space(space())
    if not isinstance(space, Space) or space._made_from is None:
        return space
    wider, constraint = space._made_from
    is_same = (base := seeing(wider, arguments)) is wider and {*taken_by(constraint, arguments)} <= {*wider._axes}
    return space if is_same else base._narrowed(constraint, arguments)


def space_at(space: Any, shape: Mapping[str, int], arguments: Mapping[str, Any] = {}) -> Space:
    """Read a `Kernel`'s space, which may be a function of the shape, and may depend on the call."""
    return as_space(seeing(space(shape) if callable(space) else space, arguments), {**shape, **arguments})


def as_space(value: object, arguments: Mapping[str, Any] = {}) -> Space:
    """Read a space, a mapping of tunables to values, or a list of configs, and refuse an empty one."""
    if isinstance(value, Mapping):
        value = Space(**value)
    elif not isinstance(value, Space | str) and isinstance(value, Iterable):
        value = Space.of(value)
    if not isinstance(value, Space):
        raise UsageError(f"space= takes a Space or a list of configs, not {value!r}")
    if value.arguments:
        return value.for_call(arguments)
    if next(value.sample(random.Random(0)), None) is None:
        among = "no config" if value.size <= MAX_MISSES else f"none of {MAX_MISSES:,} random configs"
        raise UsageError(f"the space is empty: {among} meets its constraints")
    return value


def _axis(name: str, values: Any) -> Sequence[Any]:
    axis: Sequence[Any]
    if isinstance(values, range):
        axis = values
    else:
        if hasattr(values, "tolist"):
            values = values.tolist()
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            values = [values]
        elif isinstance(values, Set):
            values = sorted(values, key=lambda value: (0, value) if _is_number(value) else (1, repr(value)))
        try:
            axis = tuple(dict.fromkeys(values))
        except TypeError as error:
            raise UsageError(f"the values of {name} must be hashable, so use tuples for lists: {error}") from None
    if not axis:
        raise UsageError(f"the space is empty: {name} has no values")
    if isinstance(axis, range) and axis[2**62 :]:
        raise UsageError(f"{name} has more than 2**62 values: use a range with a larger step")
    return axis


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _holds(axis: Sequence[Any], value: object) -> bool:
    # `in` walks a whole range when the value is not an int.
    return (isinstance(value, int) or not isinstance(axis, range)) and value in axis


def _directions(axis: Sequence[Any], value: Any) -> Iterator[Sequence[Any]]:
    """For each way to move from `value`, the values to try in turn until one is valid."""
    if not isinstance(axis, range):
        if not all(map(_is_number, axis)):
            yield from ([other] for other in axis if other != value)
            return
        axis = sorted(axis)
    at, stride = axis.index(value), 1
    reach = _SHORT_AXIS if len(axis) <= _SHORT_AXIS else 3
    while stride == 1 or _SHORT_AXIS < len(axis) > stride:
        for sign in (-1, 1):
            steps = (at + sign * (stride + extra) for extra in range(reach))
            yield [axis[step] for step in steps if 0 <= step < len(axis)]
        stride *= 4


def _shuffled(size: int, rng: random.Random) -> Iterator[int]:
    """A Fisher-Yates shuffle of range(size) that stores only the positions it has disturbed."""
    moved: dict[int, int] = {}
    for front in range(size):
        pick = rng.randrange(front, size)
        yield moved.get(pick, pick)
        moved[pick] = moved.get(front, front)
        moved.pop(front, None)
