"""A problem, which is one call to tune, and the adapter that knows its kind of function. Each refers to the other."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Literal

import attrs

from .adapter_jobs import Deploying, Diagnosing, Identifying, Serialising, TakingOver
from .config import Config
from .device import Device
from .kernel import Check
from .program import Program
from .result import Checked
from .space import Space

Purpose = Literal["tune", "check", "verify"]


@attrs.frozen(kw_only=True, eq=False)
class Problem:
    """One call to tune, as heuristics, adapters and providers read it. It lasts for one run, and holds its tensors.

    `tune` documents the fields that it passes on.
    """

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
    flops: float | None = None
    timer: str | None = None
    objective: str | None = None
    timeout_s: float = 60.0
    seed: int = 0
    whole_storages: bool = False
    """Whether the function reaches past views, so that each tensor's storage is to be copied however large it is."""
    reference_checked: Checked = "reference"
    """For a reference that is only another config: how that was checked. The result then claims no more."""
    as_written: bool = False
    """Whether `default` is what the program wrote, so that its values are among the arguments and a config replaces
    them. It stands in for the reference, and wins unless another config beats it beyond noise."""
    tie_keeps_default: bool = False
    """Whether only the default may win where a vote is tied. If not, the fastest does."""
    own_arrays: Mapping[str, Any] = attrs.Factory(dict)
    """By name, the call's own arrays, where `tune_on` has put others in their place. Configs must suit these too."""
    purpose: Purpose = "tune"
    """With "check", only the trials' statuses count, so nothing need be timed. "verify" asks for harder checks too."""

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


class Adapter(Identifying, Serialising, TakingOver, Deploying, Diagnosing, ABC):
    """Knows one kind of function: a kernel language, or plain Python. The registry makes one whenever it is needed.

    Its one required job is here: to claim a function, and to prepare it for workers as a `Program`. Each base class is
    another job, which it may take on by overriding that class's methods.
    """

    launch_watcher: ClassVar[str | None] = None
    """The import path of a `kit.LaunchWatcher`, so that an op's kernels of its kind compile in parallel."""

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

    def dependencies(self, problem: Problem) -> Sequence[object]:
        """The functions that decide a result, but that `identify` leaves out of the problem's own."""
        return ()

    def is_idle(self, problem: Problem) -> bool:
        """Whether its first config has an empty grid. It is asked only where a like call's grids were all empty."""
        return False

    def place(self, fn: Any) -> str:
        """Where `fn` runs when none of its arguments is an array, spelled as PyTorch spells a device."""
        return "cpu"

    def supplied(self, fn: Any) -> Collection[str]:
        """The parameters that `fn`'s own decorators fill in, which heuristics must leave alone."""
        return ()

    def snippet(self, config: Config) -> str:
        """`config` as source code."""
        return repr(dict(config))
