"""Makes a plain launch that has been made alike before, in less time than Triton's own `run` takes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
from triton import knobs
from triton.runtime import driver

from .launch_cache import BY_TEXT, KernelState, can_skip_run, launcher_of, switches

_MAX_SHAPES = 4096


@attrs.frozen
class Sorting:
    """What decides the config of launches that specialise alike."""

    sizes: tuple[str, ...]
    """Integers that count by the power of two above them."""
    exact: tuple[str, ...]
    counts_programs: bool


@attrs.define
class _Route:
    """One binary, and how launches get there."""

    state: KernelState
    binary: Any
    launcher: Callable[..., object]
    fixed: tuple[Any, ...]
    replaced: Mapping[str, Any]
    own_grid: Callable[[Mapping[str, Any]], Any] | None
    """What gives the grid in place of the launch's own."""


class _Alike:
    """The routes of the launches that specialise alike. Some lead on to a table by `_shapes`."""

    def __init__(self, sorting: Sorting) -> None:
        self.sorting = sorting
        self.routes: dict[tuple[Any, ...], _Route | dict[tuple[Any, ...], _Route]] = {}
        self._sizes, self._exact = _getter(sorting.sizes), _getter(sorting.exact)

    def place(self, bound: Mapping[str, Any], programs: int) -> tuple[Any, ...]:
        sizes = (programs * self.sorting.counts_programs, *self._sizes(bound))
        return (*[size > 0 and (2 * size - 1).bit_length() for size in sizes], *self._exact(bound))


class PlainCache:
    """The plain launches that one kernel has made. `long_way` makes any other."""

    def __init__(self, kernel: Any, long_way: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> None:
        self._kernel, self._long_way = kernel, long_way
        self._alike: dict[tuple[Any, ...], _Alike] = {}
        self._bind: Any = None

    def launch(self, grid: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`kernel[grid](...)`, with the grid first."""
        if not self._alike:
            return self._long_way(grid, args, kwargs)
        active = driver.active
        device = active.get_current_device()
        try:
            bound, traits, options = self._bind(*args, **kwargs)
            traits = [str(traits)] if BY_TEXT else traits
            alike = self._alike[(device, switches(knobs), callable(grid), *traits, *options.items())]
            x, y, z = (*(grid(bound) if callable(grid) else grid), 1, 1)[:3]
            route = alike.routes[alike.place(bound, x * y * z)]
            if isinstance(route, dict):
                route = route[_shapes(grid, (x, y, z), bound)]
        except Exception:  # It is new, or amiss.
            route = None
        if route is None or not route.state.holds(device):
            return self._long_way(grid, args, kwargs)
        if route.replaced:
            bound.update(route.replaced)
            if callable(grid := route.own_grid or grid):
                x, y, z = (*grid(bound), 1, 1)[:3]
        route.launcher(x, y, z, active.get_current_stream(device), *route.fixed, *bound.values())
        return route.binary

    def remember(
        self,
        call: tuple[Any, Sequence[Any], Mapping[str, Any], tuple[int, ...]],
        sorting: Sorting,
        binary: Any,
        replaced: Mapping[str, Any],
        own_grid: Callable[[Mapping[str, Any]], Any] | None,
        by_shapes: bool,
    ) -> None:
        """Keep the binary of a launch that went the long way. `call` has its grid, arguments and finished grid."""
        kernel, (grid, args, kwargs, finished) = self._kernel, call
        if not can_skip_run(kernel, binary):
            return
        device = driver.active.get_current_device()
        self._bind = kernel.device_caches[device][-1]
        bound, traits, options = self._bind(*args, **kwargs)
        x, y, z = (*finished, 1, 1)[:3]
        route = _Route(KernelState.of(kernel, device, binary), binary, *launcher_of(binary), replaced, own_grid)
        try:
            traits = [str(traits)] if BY_TEXT else traits
            where = (device, switches(knobs), callable(grid), *traits, *options.items())
            if (alike := self._alike.get(where)) is None or alike.sorting != sorting:
                alike = self._alike[where] = _Alike(sorting)
            place = alike.place(bound, x * y * z)
            if not by_shapes:
                alike.routes[place] = route
            elif isinstance(table := alike.routes.get(place), dict) and len(table) < _MAX_SHAPES:
                table[_shapes(grid, (x, y, z), bound)] = route
            else:
                alike.routes[place] = {_shapes(grid, (x, y, z), bound): route}
        except TypeError:  # An option or a constant has no hash.
            pass


def _shapes(grid: Any, finished: tuple[int, ...], bound: Mapping[str, Any]) -> tuple[Any, ...]:
    """All that a config which replaces arguments may be right or wrong by, apart from data."""
    return (getattr(grid, "__code__", None) or type(grid), finished, *map(_shape, bound.values()))


def _shape(value: Any) -> Any:
    if type(value) is int:
        return (value - 1).bit_length(), value & -value
    if isinstance(value, tuple):
        return tuple(map(_shape, value))
    return value if type(value) is bool else tuple(getattr(value, "shape", ()))


def _getter(names: Sequence[str]) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
    """Unlike a bare `itemgetter`, it always gives a tuple."""
    return operator.itemgetter(*names, names[0]) if names else lambda bound: ()
