"""The provider that `cuda` and `cpu` are made of, for any device that has a `kit.Hardware`."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from tunefork import Config, Feed, Problem, UsageError, kit

# Each compile process holds about 150 MB, and one device cannot time what more of them would produce.
_MAX_WORKERS = 32


@attrs.frozen
class Isolated(kit.HardwareProvider):
    """Compiles in a pool of processes while a disposable worker checks and times on a vendor's hardware."""

    def open(self, problem: Problem, feed: Feed) -> kit.Bench:
        from .user_timed import open_bench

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
        from .precompiling import precompiler

        return precompiler(problem)

    def compile_ahead(self, problem: Problem, configs: Mapping[Config, Mapping[str, Any]]) -> None:
        from .ahead import backlog

        backlog().add(problem, configs, self._hardware(), self._compilers(), self.cut)

    def _hardware(self) -> type[kit.Hardware]:
        try:
            hardware = kit.resolve(self.hardware)
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"cannot load the hardware {self.hardware!r}: {error}") from None
        if not (isinstance(hardware, type) and issubclass(hardware, kit.Hardware)):
            raise UsageError(f"the hardware {self.hardware!r} must be a class that derives from tunefork.kit.Hardware")
        return hardware

    def _compilers(self) -> int:
        return self.workers or min(kit.usable_cores(), _MAX_WORKERS)
