"""How a kind of function is identified, compiled and launched."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

import attrs

from ._config import Config
from ._diagnosis import Diagnosis
from ._errors import UsageError
from ._problem import Device, Problem

if TYPE_CHECKING:
    from ._tuner import Tuner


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
    """A compiled config."""

    digest: str
    """Equal for launches that do exactly the same: same code, grid, launch options and run-time arguments."""
    precision: str | None = None
    """The narrowest float type in the code: a PyTorch dtype's name, or "tfloat32"."""
    narrow_atomics: bool = False
    """Whether it adds atomically in a 16-bit float type, which rounds at every addition."""
    metrics: Mapping[str, float] = attrs.Factory(dict)
    cached: bool = False
    """Whether it came from the compiler's cache, so that its time says nothing of other compiles."""


@attrs.frozen(kw_only=True)
class Program:
    """A function, made ready for a provider's worker processes."""

    fn: Any
    runtime: str
    """The import path, `module:Class`, of the `Runtime` that workers make."""
    launch: Callable[[Mapping[str, Any]], Launch] = Launch
    """Turns a config, with its derived arguments, into a launch."""
    launch_on: Callable[[Mapping[str, Any], Sequence[Any], Mapping[str, Any]], Launch] | None = None
    """The same for (config, args, kwargs), where those are copies that may differ from the problem's own."""
    self_contained: bool = False
    """Whether every launch has its `call`, so that the problem's own arguments need not reach a worker."""
    compiled: bool = False
    """Whether it has a compile step. Its workers then have no torch, and see a tensor as `dtype` and `data_ptr()`."""
    by_address: bool = False
    """Whether a tensor is only memory to it, so that a subclass of tensor can be copied as a plain one."""
    makes_pointers: bool = False
    """Whether its code turns numbers into addresses, so that any number among its arguments may be one."""
    precision: str | None = None
    """A float type that it may compute in, whatever its arguments' types."""
    clobbered: tuple[str, ...] = ()
    """Arguments that it is declared to overwrite. One that only some configs write is taken for their scratch."""
    writes: Callable[[Config], Sequence[Any] | None] | None = None
    """The arguments that a compiled config may write, or None for any. It is asked only if they cannot be copied."""
    effort: Callable[[Config], float] | None = None
    """`Launch.effort`, for a program whose launches take time to make. The longest compiles are then made first."""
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

    def metrics(self, call: Callable[[], Any]) -> Mapping[str, float]:
        """Figures that are known only once `call`, a result of `bind`, is loaded."""
        return {}


class Adapter(ABC):
    """Knows one kind of function."""

    host: ClassVar[str | None] = None
    """The module that has an autotuner of its own, for `install`."""

    @abstractmethod
    def priority(self, fn: Any) -> int | None:
        """None if `fn` is not its kind. The highest priority wins; plain Python has 0."""

    @abstractmethod
    def program(self, problem: Problem) -> Program:
        """Prepare the problem's function for workers, or raise `UsageError`."""

    def unwrap(self, fn: Any) -> Any:
        """The Python function whose name and parameters are those of `fn`."""
        return fn

    def configs(self, fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The space or the configs that `fn` carries for a call, used when no space is given."""
        return None

    def supplied(self, fn: Any) -> Collection[str]:
        """The parameters that `fn`'s own decorators fill in, which heuristics must leave alone."""
        return ()

    def constants(self, fn: Any) -> Collection[str]:
        """The parameters whose values are compiled into `fn`. The store keeps their text, and a digest of any other."""
        return ()

    def snippet(self, config: Config) -> str:
        """`config` as source code."""
        return repr(dict(config))

    def identify(self, value: object) -> object | None:
        """What decides how an object of its kind behaves, as data for the store to digest. None for any other."""
        return None

    def toolchain(self, fn: Any) -> str:
        """The versions of the tools that make and run the code. Stored results hold only for the same."""
        return ""

    def adopt(self, package: bytes) -> None:  # noqa: B027
        """Keep a binary from `Runtime.export` where `Runtime.compile` will find it on this host."""

    def diagnose(self) -> Iterable[Diagnosis]:
        """Check its toolchain, for `tunefork doctor`."""
        return ()

    def autotune(self, fn: Any, configs: Any, options: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
        """Carry out `tunefork.autotune`. `options` has Triton's arguments, and `settings` is for a `kit.Tuner`."""
        raise UsageError(f"autotune cannot decorate a {type(fn).__name__}: use tunefork.tune")

    def install(self) -> None:  # noqa: B027
        """Take over the autotuner of the module `host`, which has been imported. It may be called twice."""

    def withhold_launches(self) -> AbstractContextManager[object]:
        """Carry out `tunefork.compile_ahead`: until this ends, its kernels go to their tuner and do not run."""
        return nullcontext()

    def why_untunable(self, values: Sequence[Any]) -> str | None:
        """Why no function of any kind can be tuned on these arguments in this thread now, as under a tracer."""
        return None

    def tuner(self, value: object) -> Tuner | None:
        """The tuner behind an autotuned function of its kind. None for any other value."""
        return None

    def note(self, value: object, inner: Callable[[Any], Any]) -> Any:
        """An argument of its kind as JSON data, for `record` mode, with `inner` for its parts. None for any other."""
        return None

    def rebuild(self, data: Any, inner: Callable[[Any], Any]) -> Any:
        """An argument like the one that `note` described. The data comes from a file, so trust none of it."""
        raise NotImplementedError

    def choose(
        self, implementations: Mapping[str, Any], key: Any, groups: Sequence[Any], settings: Mapping[str, Any]
    ) -> Any:
        """Carry out `tunefork.choose` for functions of its kind."""
        raise UsageError("choose takes Python functions: wrap each kernel's launch in one")

    def environment_for_copies(self) -> Mapping[str, str]:
        """Environment variables for a process that runs a copy of the user's code, such as a Python function's worker.

        A copy may compile to other code than the original, so such a process gets caches of its own here.
        """
        return {}

    def reduce(self, value: object) -> tuple[Any, ...] | None:
        """Pickle an object of its kind that cannot pickle itself, as `__reduce__` would. None for any other."""
        return None


def parameter_names(fn: Any) -> tuple[str, ...]:
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):  # Many built-in functions have no signature.
        return ()
    names = []
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            break
        names.append(parameter.name)
    return tuple(names)
