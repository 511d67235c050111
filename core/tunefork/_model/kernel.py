"""A kernel: a function with all that is needed to tune it at any shape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from .device import Device

# True, False, "bits", {"rtol": ..., "atol": ...}, or a function of (actual, expected) that returns False or raises.
Check = bool | Literal["bits"] | Mapping[str, float] | Callable[[Any, Any], object]


@attrs.frozen(kw_only=True, eq=False)
class Kernel:
    """A function with all that is needed to tune it at any shape: the target of `tunefork tune`."""

    fn: Any
    space: Any
    """A `Space`, a list of configs, or a function that gives either from the shape."""
    make_args: Callable[[Mapping[str, int], str, str], Sequence[Any]] = lambda shape, dtype, device: ()
    """Makes the arguments from a shape, a dtype's name ("bfloat16") and a place ("cuda:0")."""
    shape: Mapping[str, int] = attrs.Factory(dict)
    """The name and default of every size."""
    dtypes: Sequence[str] = ()
    """The dtypes it supports, the default first. With none, any name is passed on, and "float32" by default."""
    grid: Any = None
    prune_configs_by: Mapping[str, Any] | None = None
    """As `triton.autotune` takes it."""
    reference: Callable[..., Any] | None = None
    peer: Callable[..., Any] | None = None
    """Timed beside the winner, on the same arguments. The default is `reference`."""
    default: Any = None
    """The config to beat, or a function that gives it from the shape."""
    check: Check = True
    outputs: Sequence[str] | None = None
    name: str | None = None
    target: str | None = None
    """The text that named it. It is filled in as the target is found."""
    op: str | None = None
    """The kind of operation, such as "matmul", for heuristics."""
    flops: Callable[[Mapping[str, int]], float] | None = None
    """Floating-point operations per call, from the shape."""
    elements_moved: Callable[[Mapping[str, int]], float] | None = None
    """Elements read and written per call, from the shape."""
    device: Device | None = None
    """Set only when the kernel is bound to one device, as a recording is."""
    note: str | None = None
    """Shown with the result."""
    depends: Sequence[str | Path] = ()
    """Files whose contents decide what it does, such as sources that it compiles. They count as its code."""
    files: Sequence[Path] = ()
    """The files that it was made from, which no handler may replace. A target's own is filled in."""
