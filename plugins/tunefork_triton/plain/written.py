"""A launch as the program wrote it: what may be varied, and the key that it falls under."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Config, Space, UsageError
from tunefork.kit import Override, warn_once

from .. import sources
from ..internals import autotuner, jit
from . import spaces
from .facts import facts_of
from .values import bare

_MAX_LEEWAYS = 4096


class NoConfig(Exception):
    """An override has no config for a launch, which is therefore left to Triton."""


@attrs.frozen(kw_only=True, eq=False)
class Leeway:
    """What may be varied in the launches of one kernel that have the same constants, options and kind of grid."""

    space: Space
    default: Config
    """The written values of its tunables."""
    obstacle: str | None
    """Why there is nothing to vary."""
    sizes: tuple[str, ...]
    """The integers that count in the key, rounded up to a power of two."""
    exact: tuple[str, ...]
    """The run-time arguments that count in it as they are."""
    counts_programs: bool
    bounds: tuple[str, ...]
    """All the integers that its masks and loops are computed from, whether or not they are in the key."""


@attrs.frozen(kw_only=True, eq=False)
class Written:
    """One launch. It lasts until it has been made."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    named: Mapping[str, Any]
    """Every parameter in order, with defaults filled in."""
    grid: Any
    finished_grid: tuple[int, ...]
    fixed: Mapping[str, Any]
    """Its constants and its launch options."""
    aliases: Mapping[str, str]
    """For each tensor, the first parameter that has the same address. Mostly that is its own."""
    leeway: Leeway

    def key(self) -> dict[str, Any]:
        named, leeway = self.named, self.leeway
        key: dict[str, Any] = {name: rounded_up(named[name]) for name in leeway.sizes}
        if leeway.counts_programs:
            key["grid.size"] = rounded_up(math.prod(self.finished_grid))
        key.update({name: named[name] for name in leeway.exact}, **self.fixed)
        key.update({f"{name}.alias": list(named).index(first) for name, first in self.aliases.items() if first != name})
        for name, value in named.items():
            if (tensor := _tensor(value)) is not None:
                key[f"{name}.dtype"] = str(tensor.dtype).removeprefix("torch.")
        return key

    def replaced_by(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments to which a config gives other values. Launch options are no arguments."""
        return {name: value for name, value in config.items() if name in self.named and value != self.named[name]}

    def by_keyword(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments in a form in which a config's values can take the place of the written ones."""
        names = list(self.named)
        first = min((names.index(name) for name in self.leeway.default if name in names), default=len(names))
        return self.args[:first], {**dict(zip(names[first:], self.args[first:], strict=False)), **self.kwargs}


def rounded_up(size: int) -> int:
    return 1 << (size - 1).bit_length() if size > 0 else 0


class Reader:
    """Makes a `Written` of each launch of one kernel."""

    def __init__(self, kernel: Any, override: Override | None) -> None:
        self._kernel, self._override = kernel, override
        self._signature = inspect.signature(kernel.fn)
        self._constexprs = autotuner.constexprs(kernel)
        self._leeways: dict[tuple[Any, ...], Leeway] = {}

    def read(self, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any, widen: bool) -> Written:
        """Raises `UsageError` for an override that does not fit, and anything else for a launch that is amiss."""
        parameters = self._signature.parameters
        bound = self._signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in parameters})
        bound.apply_defaults()
        named, read = dict(bound.arguments), set[str]()
        finished = tuple(map(operator.index, grid(jit.Watched(named, read)) if callable(grid) else grid))
        given = {name: value for name, value in kwargs.items() if name not in parameters and value is not None}
        options = {**jit.default_options(self._kernel), **given}
        constants = {name: bare(value) for name, value in named.items() if self._is_constant(name, value)}
        kinds = tuple("tensor" if _holds_tensor(value) else type(value) is int for value in named.values())
        firsts: dict[int, str] = {}
        tensors = {name: value for name, value in named.items() if hasattr(value, "data_ptr")}
        aliases = {name: firsts.setdefault(tensor.data_ptr(), name) for name, tensor in tensors.items()}
        followed = frozenset(read & constants.keys())
        # The text, as 1 equals True, and some options and constants have no hash.
        place: tuple[Any, ...] = (
            sources.parse(self._kernel),
            repr((constants, options, aliases)),
            kinds,
            followed,
            widen,
        )
        space = None if self._override is None else _space_for(self._override, {**named, **constants})
        if self._override is not None and space is not None:
            deciding = [name for name in (*space.tunables, *self._override.space.arguments) if name in named]
            place += tuple(named[name] for name in deciding if name not in constants)
        if (leeway := self._leeways.get(place)) is None:
            if len(self._leeways) >= _MAX_LEEWAYS:
                self._leeways.clear()
            leeway = self._leeways[place] = self._leeway(
                named, constants, options, aliases, followed if widen else None, space
            )
        fixed = {**constants, **{name: value for name, value in options.items() if value is not None}}
        return Written(
            args=tuple(args),
            kwargs=kwargs,
            named=named,
            grid=grid,
            finished_grid=finished,
            fixed=fixed,
            aliases=aliases,
            leeway=leeway,
        )

    def _is_constant(self, name: str, value: Any) -> bool:
        return name in self._constexprs or value is None or jit.is_jitted(value) or value is not bare(value)

    def _leeway(
        self,
        named: Mapping[str, Any],
        constants: Mapping[str, Any],
        options: Mapping[str, Any],
        aliases: Mapping[str, str],
        followed: frozenset[str] | None,
        overriding: Space | None,
    ) -> Leeway:
        """`followed` is None unless tiles are to be varied. `overriding` is the override's space for this launch."""
        tiles = {name: constants[name] for name in spaces.named_like_tiles(constants)}
        pointers = {name: aliases.get(name, name) for name in named if _holds_tensor(named[name])}
        facts = facts_of(self._kernel, constants, pointers, tiles)
        integers = [name for name, value in named.items() if type(value) is int and name not in constants]
        sizes = tuple(name for name in integers if name in facts.sizes or facts.obstacle)
        written = {**options, **named, **constants}
        if self._override is not None and overriding is not None:
            return self._overridden(self._override, overriding, written, constants, sizes)
        values = spaces.option_values(facts, options, named)
        if followed is not None and self._can_take_keywords(named):
            values.update(spaces.tile_values(facts, tiles, followed))
        space, obstacle = spaces.space_of(values), facts.obstacle
        if options.get("launch_cooperative_grid"):
            obstacle = "its programs must all run at once"
        elif space.size == 1 and obstacle is None:
            obstacle = "it reads memory that it writes, so other warps could race"
        default = Config({name: written[name] for name in values})
        sizes = () if obstacle else sizes
        return Leeway(
            space=space,
            default=default,
            obstacle=obstacle,
            sizes=sizes,
            exact=(),
            counts_programs=obstacle is None,
            bounds=sizes,
        )

    def _overridden(
        self,
        override: Override,
        space: Space,
        written: Mapping[str, Any],
        constants: Mapping[str, Any],
        sizes: tuple[str, ...],
    ) -> Leeway:
        parameters, tunables = self._signature.parameters, space.tunables
        unknown = [name for name in tunables if name not in parameters and name not in jit.option_names()]
        if unknown := unknown or [name for name in override.key or () if name not in parameters]:
            known = f"its parameters are {', '.join(parameters)}"
            raise UsageError(f"the override of {override.target} names {unknown[0]!r}, but {known}")
        names = dict.fromkeys([*(override.key or ()), *override.space.arguments, *tunables])
        if tensors := [name for name in tunables if _holds_tensor(written.get(name))]:
            raise UsageError(f"the override of {override.target} cannot replace {tensors[0]}, which is a tensor")
        exact = (name for name in names if name in parameters and name not in constants)
        return Leeway(
            space=space,
            default=Config({name: written.get(name) for name in tunables}),
            obstacle=None,
            sizes=tuple(name for name in sizes if name not in names) if override.key is None else (),
            exact=tuple(name for name in exact if not _holds_tensor(written[name])),
            counts_programs=override.key is None,
            bounds=sizes,
        )

    @staticmethod
    def _can_take_keywords(named: Mapping[str, Any]) -> bool:
        """By keyword, a parameter with the name of a launch option would set that option too."""
        return not named.keys() & jit.option_names()


@attrs.frozen
class EitherGrid:
    """The written grid for the written arguments, and another function's for any that a config replaces."""

    written: Mapping[str, Any]
    finished: tuple[int, ...]
    other: Callable[[Mapping[str, Any]], Any]

    def __call__(self, meta: Mapping[str, Any]) -> Any:
        return self.finished if all([meta[name] == value for name, value in self.written.items()]) else self.other(meta)  # noqa: C419


def _space_for(override: Override, named: Mapping[str, Any]) -> Space:
    if tensors := [name for name in override.space.arguments if _holds_tensor(named.get(name))]:
        raise UsageError(f"a kernel's space sees its numbers, and {tensors[0]} is a tensor: name a size instead")
    try:
        return override.space.for_call(named)
    except UsageError as error:
        if not isinstance(error.__cause__, UsageError):  # The user's own function has raised.
            raise
        warn_once(f"{override.target} runs as written at some sizes, as there {error.__cause__}")
        raise NoConfig from None


def _tensor(value: Any) -> Any:
    """The value if it is a tensor, or the one that it describes. Else None."""
    return next((each for each in (value, getattr(value, "base", None)) if hasattr(each, "data_ptr")), None)


def _holds_tensor(value: Any) -> bool:
    return any(map(_holds_tensor, value)) if isinstance(value, tuple) else _tensor(value) is not None
