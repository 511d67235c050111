"""Describes how a function is compiled and launched: a `Program` in the caller, and a `Runtime` in each worker."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import attrs

from .config import Config
from .device import Device


@attrs.frozen
class Launch:
    """What one config adds to the call. It is worked out in the caller's process."""

    kwargs: Mapping[str, Any]
    grid: tuple[int, ...] | None = None
    effort: float = attrs.field(default=0.0, kw_only=True)
    """A guess at its compile time, in any unit. Long compiles start first."""
    call: tuple[Sequence[Any], Mapping[str, Any]] | None = attrs.field(default=None, kw_only=True)
    """The arguments that the runtime gets, if not the problem's own: those that `Program.set_up` left, say."""


@attrs.frozen(kw_only=True)
class Binary:
    """What is known of a compiled config. `Runtime.compile` makes it, and the code itself stays with the runtime."""

    digest: str
    """Equal for launches that do exactly the same: same code, grid, launch options and run-time arguments."""
    precision: str | None = None
    """The narrowest float type in the code: a PyTorch dtype's name, or "tfloat32"."""
    rounds_to: str | None = attrs.Factory(lambda binary: binary.precision, takes_self=True)
    """The narrowest float type that it rounds values to and then computes on. By default that is `precision`."""
    product_error: float = 0.0
    """The relative error that its matrix products have by design."""
    narrow_atomics: bool = False
    """Whether it adds atomically in a 16-bit float type, which rounds at every addition."""
    metrics: Mapping[str, float] = attrs.Factory(dict)
    cached: bool = False
    """Whether it came from the compiler's cache, so that its time says nothing of other compiles."""


# The default of a field of `Program` that follows `compiled`.
_AS_COMPILED = attrs.Factory(lambda program: program.compiled, takes_self=True)


@attrs.frozen(kw_only=True)
class Program:
    """A function, made ready for a provider's worker processes. `Adapter.program` makes one for each run."""

    fn: Any
    runtime: str
    """The import path, `module:Class`, of the `Runtime` that workers make."""
    launch: Callable[[Mapping[str, Any]], Launch] = Launch
    """Turns a config, with its derived arguments, into a launch."""
    launch_on: Callable[[Mapping[str, Any], Sequence[Any], Mapping[str, Any]], Launch] | None = None
    """The same for (config, args, kwargs), where those are copies that may differ from the problem's own."""
    outline: Callable[[Mapping[str, Any]], Callable[[], Launch | None]] | None = None
    """For compiling ahead: does the quick part of `launch`, and gives a function for the slow part.

    That function holds none of the arguments, and may be called later on any thread. Its launch is only compiled, and
    it gives None if there is nothing to compile.
    """
    self_contained: bool = False
    """Whether every launch has its `call`, so that the problem's own arguments need not reach a worker."""
    compiled: bool = False
    """Whether it has a compile step, which a pool of workers then runs. It is the default of the next three."""
    torch_free: bool = _AS_COMPILED
    """Whether its workers do without torch, and see a tensor as `dtype` and `data_ptr()`.

    With torch, a compile worker sees tensors on the meta device.
    """
    writes_only_arguments: bool = _AS_COMPILED
    """Whether a launch does nothing but write to its arguments' memory: it returns nothing, and changes no object.

    A checksum of that memory then stands in for most comparisons, and the worker can serve the next run too.
    """
    takes_turns: bool = _AS_COMPILED
    """Whether its launches wait while another tuner on the host uses the device.

    Code that may tune another function as it runs must not, as it would wait for the turn that its caller holds.
    """
    by_address: bool = False
    """Whether a tensor is only memory to it, so that a subclass of tensor can be copied as a plain one."""
    makes_pointers: bool = False
    """Whether its code turns numbers into addresses, so that any number among its arguments may be one."""
    precision: str | None = None
    """A float type that it may compute in, whatever its arguments' types."""
    buffers: Callable[[], Mapping[str, Any]] = dict
    """Gives, by name and the same each time, the arrays that a launch fills in place of allocating its outputs.

    They are copied, restored and checked as arguments are, and `Launch.call` takes them to the runtime. A reference
    does not get them, and returns what they should hold.
    """
    clobbered: tuple[str, ...] = ()
    """Arguments that it is declared to overwrite. One that only some configs write is taken for their scratch."""
    zeroed: tuple[str, ...] = ()
    """Arguments that it is declared to need zeroed, so that no check fills them with anything else."""
    writes: Callable[[Config], Sequence[Any] | None] | None = None
    """The arguments that a compiled config may write, or None for any. It is asked only if they cannot be copied."""
    effort: Callable[[Config], float] | None = None
    """`Launch.effort`, for a program whose launches take time to make. The longest compiles are then made first."""
    launch_leaves_device_idle: bool = False
    """Whether `launch` is known to start no work on the device, so that it may be called while a config is timed."""
    note: str | None = None
    """Shown with the result."""
    warm_up: Callable[[], object] | None = None
    """Run on a thread of the caller's process while the workers start."""
    set_up: Callable[[Config, Sequence[Any], Mapping[str, Any]], object] | None = None
    """A step of every launch, run in the caller's process on (config, args, kwargs). Its device time counts."""
    around: Callable[[Config, Sequence[Any], Mapping[str, Any]], AbstractContextManager[object]] | None = None
    """Surrounds a launch during tuning only. What it writes as it ends is undone before the outputs are judged."""
    user_timer: Callable[[Config, Sequence[Any], Mapping[str, Any]], float] | None = None
    """The timer `user`: times a config in the caller's process, hooks and all, in microseconds."""
    before_in_place: Callable[[], object] | None = None
    """Asked before configs run on the caller's own arguments. It raises `Unrepeatable` if undoing that is not safe."""


class Runtime(ABC):
    """An adapter's other half, which lives in a worker process."""

    def __init__(self, fn: Any, device: Device) -> None:
        self.fn = fn
        self.device = device

    @classmethod  # noqa: B027
    def preload(cls) -> None:
        """Do slow set-up once, in the process that workers are forked from. Leave no thread running."""

    def compile(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary:
        """Compile without touching the device. Only a compiled program needs this."""
        raise NotImplementedError(f"{type(self).__name__} has no compile step")

    def export(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> bytes | None:
        """Compile, and pack the binary for `Adapter.adopt` on another host. None if it cannot travel."""
        return None

    def recall(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Binary | None:
        """What `compile` would give, if that needs no compiling. It is asked of the process that launches."""
        return None

    def connect(self, stream: int, allocate: Callable[[int], int]) -> None:  # noqa: B027
        """Receive the stream to launch on, and a way to get the address of so many bytes of scratch memory."""

    def anticipate(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> None:  # noqa: B027
        """In a compile process, put on disk what `bind` needs beside a binary. An error here is ignored."""

    @abstractmethod
    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any], launch: Launch) -> Callable[[], Any]:
        """A call that runs the config once. It is what gets timed, so do all other work here."""

    def bind_reference(self, call: Callable[[], Any]) -> Callable[[], Any]:
        """Wrap a call of the reference, where that runs in a worker."""
        return call

    def metrics(self, call: Callable[[], Any]) -> Mapping[str, float]:
        """Figures that are known only once `call`, a result of `bind`, is loaded."""
        return {}
