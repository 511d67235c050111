"""What is tuned, and where."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from ._config import Config
from ._space import Space

if TYPE_CHECKING:
    from ._adapters import Adapter

# True, False, {"rtol": ..., "atol": ...}, or a function of (actual, expected) that returns False or raises.
Check = bool | Mapping[str, float] | Callable[[Any, Any], object]


@attrs.frozen
class Device:
    """A device as plain data. A limit is None where it is unknown or has no meaning."""

    kind: str
    """PyTorch's name for the device type, such as "cuda" or "cpu"."""
    name: str = ""
    index: int = attrs.field(default=0, kw_only=True)
    vendor: str = attrs.field(default="", kw_only=True)
    arch: str = attrs.field(default="", kw_only=True)
    """The compiler's target, such as "sm_90" or "gfx942"."""
    processors: int | None = attrs.field(default=None, kw_only=True)
    warp_size: int | None = attrs.field(default=None, kw_only=True)
    shared_bytes: int | None = attrs.field(default=None, kw_only=True)
    """The most shared memory that one block can have."""
    l2_bytes: int | None = attrs.field(default=None, kw_only=True)
    memory_bytes: int | None = attrs.field(default=None, kw_only=True)

    @property
    def place(self) -> str:
        """The device as PyTorch spells it: "cpu" or "cuda:0"."""
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.index}"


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


@attrs.frozen(kw_only=True, eq=False)
class Problem:
    """One call to tune. Heuristics and providers read it; `tune` documents the fields that it passes on."""

    name: str
    fn: Any
    adapter: Adapter
    space: Space
    device: Device
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = attrs.Factory(dict)
    parameters: tuple[str, ...] = ()
    """The names of the function's parameters, in order."""
    grid: Any = None
    reference: Callable[..., Any] | None = None
    peer: Callable[..., Any] | None = None
    default: Config | None = None
    check: Check = True
    outputs: tuple[str, ...] | None = None
    op: str | None = None
    shape: Mapping[str, int] = attrs.Factory(dict)
    dtype: str | None = None
    timer: str | None = None
    objective: str | None = None
    timeout_s: float = 60.0
    seed: int = 0
    whole_storages: bool = False
    """Whether the function reaches past views, so that each tensor's storage is to be copied however large it is."""

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments by name. One without a name is called `args[i]`."""
        names = (self.parameters[i] if i < len(self.parameters) else f"args[{i}]" for i in range(len(self.args)))
        return {**dict(zip(names, self.args, strict=True)), **self.kwargs}

    @property
    def itemsize(self) -> int | None:
        """Bytes per element of `dtype`."""
        bits = "".join(filter(str.isdigit, (self.dtype or "").partition("_")[0]))
        return max(1, int(bits) // 8) if bits else None


def integers(arguments: Mapping[str, Any]) -> dict[str, int]:
    """The shape of a call that was not given one."""
    return {name: value for name, value in arguments.items() if type(value) is int}
