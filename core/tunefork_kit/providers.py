"""Providers that are no more than a bench, and so can build on each other."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from typing import Any

import attrs

from tunefork._errors import UsageError
from tunefork._model.config import Config
from tunefork._model.contracts import Feed, Provider
from tunefork._model.device import Device
from tunefork._model.hardware import Hardware
from tunefork._model.problem import Problem
from tunefork._model.result import Findings, Trial
from tunefork._system.slices import slices

from .bench import Bench
from .measure.run import measure
from .processes.cores import usable_cores
from .resolve import resolve

# Each compile process holds about 150 MB, and one device cannot time what more of them would produce.
_MAX_WORKERS = 32


class BenchProvider(Provider):
    """A provider that only opens a bench. The sampling rules, drift correction and the final come with it."""

    @abstractmethod
    def open(self, problem: Problem, feed: Feed) -> Bench:
        """Raise `UsageError` for a problem that it cannot run."""

    def run(self, problem: Problem, feed: Feed) -> Iterator[Trial | Findings]:
        bench, device = self.open(problem, feed), problem.device
        # Its results would be stored as those of whatever device stood in.
        if self._is_foreign(device):
            bench.close()
            raise UsageError(
                f"provider {type(self).__name__} finds no device of its own for arguments on {device.place}"
            )
        return measure(bench, problem, feed)

    def _is_foreign(self, device: Device) -> bool:
        """Whether it has devices of its own, and this is none of them."""
        knows_devices = type(self).find_device is not Provider.find_device
        return knows_devices and self.priority(device) is None and self.find_device(device.place) != device


@attrs.frozen(kw_only=True)
class HardwareProvider(BenchProvider):
    """A vendor's provider that is the provider `isolated` on its own `Hardware`. Give `hardware` a default."""

    hardware: str = attrs.field(metadata={"help": "a kit.Hardware, as module:Class"})
    workers: int | None = attrs.field(
        default=None,
        validator=attrs.validators.optional(attrs.validators.ge(1)),
        metadata={"help": "compile processes; by default one for each usable core"},
    )
    cut: bool = attrs.field(default=True, metadata={"help": "give up on compiles that take far longer than the rest"})
    linger_s: float = attrs.field(
        default=5.0,
        validator=attrs.validators.ge(0),
        metadata={"help": "seconds that the idle worker, and its device context, waits for another run"},
    )
    isolate: bool = attrs.field(default=True, metadata={"help": "false runs candidates in the caller's process"})

    def open(self, problem: Problem, feed: Feed) -> Bench:
        with slices.aside():  # The first time, these imports take longer than a slice.
            from .isolated.opening import open_bench

            hardware = self._hardware()
        return open_bench(
            problem,
            feed,
            hardware,
            isolate=self.isolate,
            compilers=self._compilers(),
            cut=self.cut,
            linger_s=self.linger_s,
            shared_as=hardware.identity(problem.device),
        )

    def precompiler(self, problem: Problem) -> Callable[[Mapping[str, Any]], Callable[[], bytes | None]] | None:
        from .isolated.precompiling import precompiler

        return precompiler(problem)

    def compile_ahead(self, problem: Problem, configs: Mapping[Config, Mapping[str, Any]]) -> Future[Any] | None:
        from .isolated.backlog import backlog

        return backlog().add(problem, configs, self._hardware(), self._compilers(), self.cut)

    def _hardware(self) -> type[Hardware]:
        try:
            hardware = resolve(self.hardware)
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"cannot load the hardware {self.hardware!r}: {error}") from None
        if not (isinstance(hardware, type) and issubclass(hardware, Hardware)):
            raise UsageError(f"the hardware {self.hardware!r} must be a class that derives from tunefork.kit.Hardware")
        return hardware

    def _compilers(self) -> int:
        return self.workers or min(usable_cores(), _MAX_WORKERS)
