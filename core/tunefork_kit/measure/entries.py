"""What is known of each distinct binary, and the trials that follow from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import attrs

from tunefork._model.config import Config
from tunefork._model.result import Trial

from ..failure import Failure


@attrs.define(eq=False)
class Entry:
    """One or more configs that do exactly the same, and so are measured once."""

    config: Config
    """The one that the bench runs."""
    members: dict[Config, tuple[int, float | None]]
    """Each config's position in the order tried, and its compile time."""
    metrics: Mapping[str, float] = attrs.Factory(dict)
    samples_us: list[float] = attrs.Factory(list)
    time_us: float = 0.0
    stretch: int = 0
    failure: Failure | None = None
    dissent: str | None = None
    final_rank: int | None = None

    @property
    def usable(self) -> bool:
        return self.failure is None and self.dissent is None and bool(self.samples_us)

    @property
    def position(self) -> int:
        return min(position for position, _ in self.members.values())

    def trials(self, timer: str | None, device: str) -> Iterator[Trial]:
        """The config tried first carries the measurement, whichever of them happened to compile first."""
        failure = self.failure or (Failure("wrong", self.dissent) if self.dissent else None)
        first, *others = sorted(self.members, key=lambda config: self.members[config][0])
        for config in (first, *others):
            if failure is not None:
                trial = Trial(config, failure.status, error=failure.message)
            elif config is first:
                trial = Trial(
                    config, "ok", self.time_us, samples_us=self.samples_us, timer=timer, final_rank=self.final_rank
                )
            else:
                trial = Trial(config, "duplicate", self.time_us, error=f"the same binary as {first}", timer=timer)
            yield attrs.evolve(trial, device=device, compile_s=self.members[config][1], metrics=self.metrics)
