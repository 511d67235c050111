"""Replays a recorded space: searches run in milliseconds, with no GPU, against real measurements."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import attrs

from tunefork import (
    Config,
    Device,
    Feed,
    Findings,
    Kernel,
    KernelSource,
    Problem,
    Provider,
    Space,
    Trial,
    UsageError,
)

from .recording import Recording, read_recording

_KIND = "recorded"


@attrs.frozen
class Replay(Provider):
    """Looks each config up in a recorded space. One with no row is rejected."""

    path: Path | None = attrs.field(
        default=None,
        converter=attrs.converters.optional(Path),
        metadata={"help": "the CSV file; not needed when that file is the target"},
    )

    def priority(self, device: Device) -> int | None:
        return 0 if device.kind == _KIND else None

    def run(self, problem: Problem, feed: Feed) -> Iterator[Trial | Findings]:
        if self.path is not None:
            recording = read_recording(self.path)
        elif isinstance(problem.fn, _Played):
            recording = problem.fn.recording
        else:
            raise UsageError("provider replay needs a recorded space: write replay:path=FILE, or make FILE the target")
        trials = recording.trials(problem.shape)
        if unknown := [name for name in problem.space.tunables if name not in recording.tunables]:
            raise UsageError(
                f"{recording.path} does not record {', '.join(unknown)}: it has {', '.join(recording.tunables)}"
            )
        return _replay(recording.path, trials, feed)


def _replay(path: Path, trials: Mapping[Config, Trial], feed: Feed) -> Iterator[Trial | Findings]:
    yield Findings(notes=(f"the times are replayed from {path}; nothing was run",))
    for config in feed:
        trial = trials.get(config) or Trial(config, "rejected", error="the recording has no row for it")
        yield attrs.evolve(trial, config=config)


@attrs.frozen
class _Played:
    """Stands where a function would. Calling it gives the recorded time."""

    recording: Recording

    def __call__(self, shape: Mapping[str, int], /, **config: Any) -> float | None:
        return self.recording.trials(shape)[Config(config)].time_us


@attrs.frozen
class Recorded(KernelSource):
    """A recorded space: a CSV file with a row for each config. Give the file itself as the target."""

    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".csv.gz", ".tsv")

    path: Path = attrs.field(converter=Path, metadata={"help": "the CSV file, which may be gzipped"})

    def build(self, device: Device) -> Kernel:
        recording = read_recording(self.path)
        return Kernel(
            name=self.path.name.partition(".")[0],
            fn=_Played(recording),
            space=lambda shape: Space.of(recording.trials(shape)),
            shape=recording.shapes[0],
            device=Device(_KIND, self.path.name),
        )
