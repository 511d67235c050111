"""Makes other tools' JSON files of measurements a target of `tunefork tune`."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar

import attrs

from tunefork import UsageError
from tunefork.kit import RecordingSource, printable

from .detection import read_file
from .found import Recording


@attrs.frozen
class RecordedJson(RecordingSource):
    """A recorded space: T4, or a cache of Kernel Tuner's or of Triton's. Give the file itself as the target."""

    suffixes: ClassVar[tuple[str, ...]] = (".json", ".json.gz")

    path: Path = attrs.field(converter=Path, metadata={"help": "the JSON file, which may be gzipped"})

    def read(self) -> Recording:
        kind, found = read_file(self.path)
        if found is None or not found.trials:
            raise UsageError(printable(f"{self.path} ({kind}) has no trials to replay"))
        return Recording.of(self.path, found)
