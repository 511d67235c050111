"""The device operations that `measure` needs."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from tunefork._model.config import Config
from tunefork._model.program import Binary
from tunefork._model.result import Findings

Build = Future[tuple[Binary | None, float | None]]
"""A compile, under way or done. It gives the binary and the seconds that it took. Either may be None."""


def finished_build(binary: Binary | None = None, seconds: float | None = None) -> Build:
    build: Build = Future()
    build.set_result((binary, seconds))
    return build


class Bench(ABC):
    """One problem on one device. Only `sample` is required. A method blames its config by raising `Failure`."""

    width: int = 1
    """How many configs it can compile at once. At 1, a config is finished before the next is taken. It may change."""
    timer: str | None = None
    """The timer's spelling, which each trial carries."""

    def build(self, config: Config, derived: Mapping[str, Any]) -> Build:
        """Start to compile. The future gives the binary and the seconds it took, or None for both."""
        return finished_build()

    def further_build(self, config: Config) -> Build | None:
        """Called when a build has ended well. If the config needs another step, it starts that in the build's place."""
        return None

    def effort(self, config: Config) -> float:
        """A guess at a config's compile time, in any unit. Of the configs at hand, the longest is built first."""
        return 0.0

    def prepares(self, configs: Sequence[Config]) -> bool:
        """Hear of the configs that are to be built next. If it gives True, those built so far are timed first.

        That suits a bench which has nothing to compile, and can prepare them while its device is busy.
        """
        return False

    def start(self) -> None:  # noqa: B027
        """Set up. It is called once the first compiles are under way."""

    def check(self, config: Config) -> None:  # noqa: B027
        """Run a config once from fresh memory, which warms it up, and judge its outputs."""

    @abstractmethod
    def sample(self, config: Config, count: int) -> Sequence[float]:
        """Time `count` runs, in microseconds. Leave out a run that failed, and raise if all did."""

    def sustain(self, config: Config, seconds: float) -> int:
        """Keep the device busy with a config for about so long, as a meter of power needs. Returns the runs made."""
        runs, until = 0, time.monotonic() + seconds
        while not runs or time.monotonic() < until:
            runs += len(self.sample(config, 1))
        return runs

    def confirm(self, config: Config, runs: int) -> None:
        """Run a finalist again, to see that its outputs hold still. By default it repeats `check`."""
        for _ in range(runs):
            self.check(config)

    def dissenters(self) -> Mapping[Config, str]:
        """The configs that passed `check` but that later ones have proved wrong, each with the reason."""
        return {}

    def trusted(self, config: Config) -> bool:
        """Whether a config's check is conclusive. Losers are dropped early only against such a leader."""
        return True

    def metrics(self, config: Config) -> Mapping[str, float]:
        """Figures of a config that has been sampled."""
        return {}

    def end_search(self) -> None:  # noqa: B027
        """No more compiles are wanted. Stop those under way, so that the final has a quiet machine."""

    def findings(self) -> Findings:
        """What is known so far. It is asked for after every trial, so keep it cheap."""
        return Findings()

    def time_peer(self) -> float | None:
        """The time of the problem's `peer`, in microseconds."""
        return None

    def close(self) -> None:  # noqa: B027
        """Give back all processes and memory. It is always called."""
