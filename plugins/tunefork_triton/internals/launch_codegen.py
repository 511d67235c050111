"""Launch functions that are written out for one pattern of call, so that no loop or binder runs for its arguments.

Each tells calls apart at least as finely as Triton's NVIDIA backend does: a tensor by its dtype and whether it is
aligned to 16 bytes, an integer by whether it is 1, a multiple of 16 or beyond 31 bits, and all else by type and value.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton.language as tl

Pattern = tuple[int, tuple[tuple[str, str], ...]]
"""How many arguments come by position, and each argument's name and kind."""

_TRAITS = {
    "tensor": "{0}.dtype, not {0}.data_ptr() & 15",
    "size": "type({0}) is int and ({0} == 1, not {0} & 15, not {0} >> 31)",
    "number": "type({0})",
    "constant": "type({0}), {0}",
}
# No float: 0.0 equals -0.0, which Triton 3.4 tells apart.
_CONSTANTS = (int, bool, str, type(None), tl.dtype)
_SOURCE = """
def traits(device, args, kwargs):
    {unpack}
    return {traits}

def launch(grid, /, *args, **kwargs):
    active = driver.active
    device = active.get_current_device()
    try:
        {unpack}
        route, binary, launcher, fixed = table[{traits}]
    except (AttributeError, KeyError, TypeError, ValueError):
        route = None
    if route is None or not route.holds(device):
        return otherwise(grid, *args, **kwargs)
    tuner.best_config, bound = route.config, route.values.copy()
    {bind}
    if callable(grid):
        grid = grid(bound)
    size, stream = len(grid), active.get_current_stream(device)
    launcher(grid[0], grid[1] if size > 1 else 1, grid[2] if size > 2 else 1, stream, *fixed, *bound.values())
    return binary
"""


def pattern_of(kernel: Any, keys: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Pattern | None:
    """None if an argument is of a kind that only Triton's binder knows."""
    run_time = {each.name for each in kernel.params if not each.is_constexpr} - {*keys}
    kinds = []
    for name, value in [*zip(kernel.arg_names, args, strict=False), *kwargs.items()]:
        if name in run_time and type(value).__name__ in ("Tensor", "Parameter"):
            kinds.append((name, "tensor"))
        elif name in run_time and type(value) is int and not value >> 31:
            kinds.append((name, "size"))
        elif name in run_time and type(value) is float:
            kinds.append((name, "number"))
        elif type(value) in _CONSTANTS:
            kinds.append((name, "constant"))
        else:
            return None
    return len(args), tuple(kinds)


class GeneratedLaunch:
    """The launch function of one pattern of call. A `LaunchCache` makes it, and adds an entry for each binary.

    `scope` has `driver`, `knobs`, `switches`, `tuner`, and `otherwise`, which takes all other calls.
    """

    def __init__(self, pattern: Pattern, parameters: Sequence[str], scope: Mapping[str, Any]) -> None:
        positional, kinds = pattern
        # The kernel's own names appear only as string literals.
        variables = {name: f"a{at}" for at, (name, _) in enumerate(kinds)}
        unpack = [f"[{', '.join([*variables.values()][:positional])}] = args"]
        unpack += [f"{variables[name]} = kwargs[{name!r}]" for name, _ in kinds[positional:]]
        traits = ["device, len(kwargs), switches(knobs)", *(_TRAITS[kind].format(variables[n]) for n, kind in kinds)]
        bind = [f"bound[{name!r}] = {variable}" for name, variable in variables.items() if name in parameters]
        self._scope = {**scope, "table": {}}
        source = _SOURCE.format(unpack="; ".join(unpack), traits=", ".join(traits), bind="; ".join(bind) or "pass")
        exec(compile(source, "<tunefork launch>", "exec"), self._scope)
        self.launch: Callable[..., Any] = self._scope["launch"]

    def add(self, device: int, args: Sequence[Any], kwargs: Mapping[str, Any], entry: tuple[Any, ...]) -> None:
        """`entry` is the route, the binary, its launcher, and that one's fixed arguments."""
        self._scope["table"][self._scope["traits"](device, args, kwargs)] = entry
