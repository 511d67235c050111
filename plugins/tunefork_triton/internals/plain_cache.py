"""Makes a plain launch that has been made alike before, in less time than Triton's own `run` takes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
from triton import knobs
from triton.runtime import driver

from tunefork.kit import is_array

from .jit import Watched
from .launch_cache import BY_TEXT, KernelState, can_skip_run, launcher_of, switches

_MAX_ROUTES = 4096


@attrs.frozen(kw_only=True)
class Sorting:
    """What decides the config of launches that specialise alike. All but the last are names of arguments."""

    sizes: tuple[str, ...]
    """Integers that count by the power of two above them."""
    exact: tuple[str, ...]
    tensors: tuple[str, ...]
    """It counts which of them have the same address."""
    counts_programs: bool


@attrs.frozen(kw_only=True)
class Made:
    """How the long way has made a launch."""

    binary: Any
    returned: Any
    """The binary that the program is given."""
    replaced: Mapping[str, Any]
    """The arguments that had other values than the written ones."""
    own_grid: Callable[[Mapping[str, Any]], Any] | None
    """What gave the grid for those, in place of the launch's own."""
    followed: frozenset[str]
    """Those of them that the grid function read."""
    by_shapes: bool
    """Whether it holds only for the same `_Alike.shapes`."""
    holds_while: Callable[[], bool] | None


@attrs.frozen
class _Route:
    """A launch that was made, and the quick way to its binary."""

    made: Made
    state: KernelState
    launcher: Callable[..., object]
    fixed: tuple[Any, ...]


class _Alike:
    """The routes of the launches that specialise alike. Some places lead on to a table by `shapes`."""

    def __init__(self, sorting: Sorting, variables: Mapping[str, Any]) -> None:
        self.sorting = sorting
        self.routes: dict[tuple[Any, ...], _Route | dict[tuple[Any, ...], _Route]] = {}
        self.place = _place_function(sorting)
        self.shapes = _shapes_function(variables)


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
                route = route[alike.shapes(grid, (x, y, z), bound)]
        except Exception:  # It is new, or amiss.
            route = None
        if route is None or not route.state.holds(device) or "run" in self._kernel.__dict__:
            return self._long_way(grid, args, kwargs)
        made = route.made
        if made.holds_while is not None and not made.holds_while():
            return self._long_way(grid, args, kwargs)
        if made.replaced:
            bound.update(made.replaced)
            if callable(function := made.own_grid or grid):
                read: set[str] = set()
                x, y, z = (*function(Watched(bound, read)), 1, 1)[:3]
                if not made.followed <= read:  # It is another function of the same kind.
                    return self._long_way(grid, args, kwargs)
        route.launcher(x, y, z, active.get_current_stream(device), *route.fixed, *bound.values())
        return made.returned

    def remember(
        self,
        grid: Any,
        finished: tuple[int, ...],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        sorting: Sorting,
        made: Made,
    ) -> None:
        """Keep a launch that went the long way. Its grid, that one's value and its arguments are as written."""
        kernel = self._kernel
        if not can_skip_run(kernel, made.binary):
            return
        device = driver.active.get_current_device()
        self._bind = kernel.device_caches[device][-1]
        bound, traits, options = self._bind(*args, **kwargs)
        traits = [str(traits)] if BY_TEXT else traits
        x, y, z = (*finished, 1, 1)[:3]
        route = _Route(made, KernelState.of(kernel, device, made.binary), *launcher_of(made.binary))
        try:
            where = (device, switches(knobs), callable(grid), *traits, *options.items())
            alike = self._alike.get(where)
            if alike is None or alike.sorting != sorting or len(alike.routes) >= _MAX_ROUTES:
                variables = {each.name: bound[each.name] for each in kernel.params if not each.is_constexpr}
                alike = self._alike[where] = _Alike(sorting, variables)
            place = alike.place(bound, x * y * z)
            if not made.by_shapes:
                alike.routes[place] = route
            elif isinstance(table := alike.routes.get(place), dict) and len(table) < _MAX_ROUTES:
                table[alike.shapes(grid, (x, y, z), bound)] = route
            else:
                alike.routes[place] = {alike.shapes(grid, (x, y, z), bound): route}
        except (TypeError, AttributeError):  # An option or a constant has no hash, or an argument has changed its type.
            pass

    def clear(self) -> None:
        self._alike = {}


def _shapes_function(variables: Mapping[str, Any]) -> Callable[..., tuple[Any, ...]]:
    """Gives all that a config which replaces arguments may be right or wrong by, apart from data and constants.

    It is written out for arguments like `variables`, as a server's kernel has dozens.
    """

    def part(name: str, value: Any) -> str:
        if type(value) is int:
            return f"((size := bound[{name!r}]) - 1).bit_length(), size & -size"
        return f"bound[{name!r}].shape" if is_array(value) else f"shape(bound[{name!r}])"

    parts = ["getattr(grid, '__code__', None)", "finished", *map(part, variables, variables.values())]
    function: Callable[..., Any] = eval(f"lambda grid, finished, bound: ({', '.join(parts)})", {"shape": _shape})
    return function


def _shape(value: Any) -> Any:
    if type(value) is int:
        return (value - 1).bit_length(), value & -value
    if isinstance(value, tuple):
        return tuple(map(_shape, value))
    return value if type(value) is bool else tuple(getattr(value, "shape", ()))


def _place_function(sorting: Sorting) -> Callable[[Mapping[str, Any], int], tuple[Any, ...]]:
    """Gives a launch's place, from its arguments and its number of programs. It is written out, to spare loops."""

    def bucket(size: str) -> str:
        return f"{size} > 0 and (2 * {size} - 1).bit_length()"

    # The kernel's own names appear only as string literals.
    parts = [bucket("index(programs)")] * sorting.counts_programs
    parts += [*(bucket(f"bound[{name!r}]") for name in sorting.sizes), *(f"bound[{name!r}]" for name in sorting.exact)]
    addresses = "".join(f"bound[{name!r}].data_ptr(), " for name in sorting.tensors)
    parts.append(f"len(set(at := ({addresses}))) < {len(sorting.tensors)} and tuple(map(at.index, at))")
    function: Callable[..., Any] = eval(f"lambda bound, programs: ({', '.join(parts)},)", {"index": operator.index})
    return function
