"""The base classes that plugins fill in. Each subclass is an attrs class whose fields are its options."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, ClassVar

from .._system.stopwatch import Stopwatch
from .config import Config
from .device import Device
from .diagnosis import Diagnosis
from .kernel import Kernel
from .problem import Problem
from .result import Findings, Result, Trial
from .search import Search


class Heuristic:
    """Knows a kernel or a device: what to try first, and what cannot work. Override any of the methods."""

    kernel: ClassVar[str | None] = None
    """The name of the target or function that it is for. None, here and below, matches any."""
    device: ClassVar[str | None] = None
    """The device's kind, vendor or arch."""
    op: ClassVar[str | None] = None

    def priority(self, device: Device) -> int | None:
        """None if unsupported, 0 if generic, 100 for the device's vendor. It orders equally specific heuristics."""
        return 0

    def applies(self, problem: Problem) -> bool:
        return True

    def suggest(self, problem: Problem) -> Iterable[Mapping[str, Any]]:
        """Configs to try early, best first. They are drawn lazily, and those outside the space are dropped."""
        return ()

    def reject(self, problem: Problem, config: Config) -> str | None:
        """Why `config` certainly cannot work, or None. For a guess, use `defer`."""
        return None

    def defer(self, problem: Problem, config: Config) -> bool:
        """Whether `config` is unlikely to work well, and so should be tried last."""
        return False

    def estimate(self, problem: Problem, config: Config) -> float | None:
        """A guess at the config's time, in any unit. It is asked about thousands, and about other shapes too."""
        return None

    def observe(self, problem: Problem, trial: Trial) -> None:
        """Learn from a finished trial. It may come again, revised."""

    def derive(self, problem: Problem, config: Config) -> Mapping[str, Any]:
        """Keyword arguments that follow from the config and the call, such as EVEN_K."""
        return {}

    def adjust(self, problem: Problem) -> tuple[Sequence[Any], Mapping[str, Any]] | None:
        """New (args, kwargs) for every candidate and the reference, or None to leave them."""
        return None


class Strategy(ABC):
    """Decides what to try next. It sees configs and numbers, never a tensor or a device."""

    @abstractmethod
    def propose(self, search: Search) -> Iterator[Mapping[str, Any] | None]:
        """Yield configs until there is nothing left worth trying. Yield None to wait for a pending trial.

        Repeats are skipped, and budgets are not the strategy's concern.
        """


class Provider(ABC):
    """Owns everything that runs: the baseline, compiling, checking, timing and isolation."""

    def find_device(self, place: str | None) -> Device | None:
        """Describe the device at `place` ("cpu", "cuda:1"), or for None the best one it can see."""
        return None

    def priority(self, device: Device) -> int | None:
        """None if unsupported, 0 if generic, 100 for the device's vendor. With None it runs only when named."""
        return None

    def place_for(self, device: Device) -> str:
        """Where a `Kernel` is to make its arguments. For a device on another host, that may be "cpu"."""
        return device.place

    def precompiler(self, problem: Problem) -> Callable[[Mapping[str, Any]], Callable[[], bytes | None]] | None:
        """A way to compile on other hosts, if the problem has one.

        Call it here with a config and its derived arguments. That gives a task, which can be pickled and needs no
        device. The task returns the binary for `Adapter.adopt`, or raises `kit.Failure`.
        """
        return None

    def compile_ahead(self, problem: Problem, configs: Mapping[Config, Mapping[str, Any]]) -> Future[Any] | None:
        """Begin to compile configs, each with its derived arguments, that a later run will want. Return at once.

        The problem's arguments are the program's own, so change none and keep none. It may return a future that is done
        when the compiles have ended, well or not.
        """
        return None

    def diagnose(self) -> Iterable[Diagnosis]:
        """Check what it needs of this machine, for `tunefork doctor`."""
        return ()

    def capturing(self, device: Device) -> bool:
        """Whether this thread is recording a graph, which any measuring would break."""
        return False

    def synchronize(self, device: Device) -> None:  # noqa: B027
        """Wait for the caller's pending work. It may need another rank, so this comes before any lock is taken."""

    def stopwatch(self, device: Device) -> Stopwatch | None:  # noqa: B027
        """A new one, by which mode `background` notices a winner that no longer suits the data. None if it has none."""

    @abstractmethod
    def run(self, problem: Problem, feed: Feed) -> Iterator[Trial | Findings]:
        """Take configs from `feed` and yield a trial for each, in any order.

        A second trial for a config replaces the first. The generator is closed on Ctrl-C, so clean up in `finally`.
        """


class Handler:
    """Receives a run as it goes, and its result. It ranks, judges, prints or saves, and never measures."""

    def start(self, run: Result) -> None:
        """Receive the setting: a result that has no trials yet."""

    def trial(self, trial: Trial) -> None:
        """Receive a finished trial. One for a config seen before replaces the earlier one."""

    def finish(self, result: Result) -> None:
        """Receive the result, also after Ctrl-C or when `result.ranked` is empty."""


class KernelSource(ABC):
    """A ready problem: a target of `tunefork tune` that has a name."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """A target that is a file with one of these endings selects this source, with the file as its `path` option."""

    @abstractmethod
    def build(self, device: Device) -> Kernel:
        """The kernel for `device`. Import torch and triton here, not at the top of the module."""


class Feed(ABC):
    """A provider's source of configs. The first is `default=`, if there is one.

    A provider that measures one config at a time iterates over it. One that overlaps its work calls `take`. One that
    hands work on to another provider gives that a feed of its own.
    """

    @abstractmethod
    def take(self) -> Config | None:
        """The next config, or None if there is none for now. With no trial pending, None means the end."""

    def take_overtime(self) -> Config | None:
        """One of a few configs past the time budget, for a vote that has no majority yet."""
        return None

    def __iter__(self) -> Iterator[Config]:
        return iter(self.take, None)

    def derived(self, config: Config) -> Mapping[str, Any]:
        """The keyword arguments that heuristics add to a config that was taken. Pass them on with it."""
        return {}

    def set_width(self, width: int) -> None:  # noqa: B027
        """Tell the strategy how many pending trials keep this provider busy."""

    @property
    def time_left_s(self) -> float | None:
        """What is left of the time budget, if there is one. At 0, drop pending work once a config is usable."""
        return None
