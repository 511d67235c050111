"""The `replay` provider looks trials up in a recording, and the `recorded` source makes a CSV file a target."""

import functools
import heapq
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import attrs

from tunefork import Config, Device, Feed, Findings, Kernel, Problem, Space, Trial, UsageError
from tunefork.kit import Recording, RecordingProvider, RecordingSource, read_recording

from .table import Table, read_table

_KIND = "recorded"


@attrs.frozen
class Replay(RecordingProvider):
    """Looks each config up in a recorded space. One with no row is rejected."""

    path: Path | None = attrs.field(
        default=None,
        converter=attrs.converters.optional(Path),
        metadata={"help": "the recorded space; not needed when that file is the target"},
    )
    width: int = attrs.field(
        default=1, validator=attrs.validators.ge(1), metadata={"help": "trials pending at once, as with so many cores"}
    )

    def __tunefork_identity__(self) -> object:
        """To the store, a file that has changed is another provider."""
        return self.width, self.path and read_recording(self.path)

    def priority(self, device: Device) -> int | None:
        return 0 if device.kind == _KIND else None

    def kernel_of(self, recording: Recording) -> Kernel:
        spaces = functools.cache(lambda shape: Space.of(recording.trials(dict(shape))))
        return Kernel(
            name=recording.path.name.partition(".")[0],
            fn=_Played(recording),
            space=lambda shape: spaces(tuple(shape.items())),
            shape=recording.shapes[0],
            device=Device(_KIND, recording.path.name),
            files=(recording.path,),
        )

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
        return _replay(recording.path, trials, feed, self.width)


def _replay(path: Path, trials: Mapping[Config, Trial], feed: Feed, width: int) -> Iterator[Trial | Findings]:
    """Of the pending trials, the one whose compile would end first comes first."""
    yield Findings(notes=(f"the times are replayed from {path}; nothing was run",))
    feed.set_width(width)
    pending: list[tuple[float, int, Trial]] = []
    now_s, order = 0.0, itertools.count()
    while True:
        while len(pending) < width and (config := feed.take()) is not None:
            trial = trials.get(config) or Trial(config, "rejected", error="the recording has no row for it")
            heapq.heappush(pending, (now_s + (trial.compile_s or 0), next(order), attrs.evolve(trial, config=config)))
        if not pending:
            return
        now_s, _, trial = heapq.heappop(pending)
        yield trial


@attrs.frozen
class _Played:
    """The function of a recorded kernel, which returns the recorded time. The store hashes its module and name."""

    recording: Recording

    def __call__(self, shape: Mapping[str, int], /, **config: Any) -> float | None:
        return self.recording.trials(shape)[Config(config)].time_us


@attrs.frozen
class Recorded(RecordingSource):
    """A recorded space: a CSV file with a row for each config. Give the file itself as the target."""

    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".csv.gz", ".tsv")

    path: Path = attrs.field(converter=Path, metadata={"help": "the CSV file, which may be gzipped"})

    def read(self) -> Table:
        return read_table(self.path)
