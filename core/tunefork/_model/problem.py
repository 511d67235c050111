"""What is tuned, and where."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import attrs

from .._errors import UsageError
from .config import Config
from .device import Device
from .diagnosis import Diagnosis
from .kernel import Check
from .program import Program
from .space import Space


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

    def tuner(self, value: object) -> Any:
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
