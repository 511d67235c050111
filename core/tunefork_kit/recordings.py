"""The contract between plugins that read recordings and the provider that replays them.

A recording is a file of measured configs. A `RecordingSource` reads one file format into a `Recording`, and a
`RecordingProvider` turns any `Recording` into a kernel to tune. Neither needs to know the other.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import attrs

from tunefork._errors import UsageError
from tunefork._model.config import Config
from tunefork._model.contracts import KernelSource, Provider
from tunefork._model.device import Device
from tunefork._model.kernel import Kernel
from tunefork._model.result import Trial
from tunefork._plugins import defaults
from tunefork._plugins.registry import lookup, registry


class Recording(Protocol):
    """The measured configs of one kernel, at one shape or several. A `RecordingSource` makes one for each read.

    Any class with these members will do. The store knows a recording by its class's name and `__tunefork_identity__`.
    """

    @property
    def path(self) -> Path:
        """The file that it was read from."""

    @property
    def tunables(self) -> tuple[str, ...]:
        """The names that its configs have."""

    @property
    def shapes(self) -> list[dict[str, int]]:
        """The recorded shapes, of which the first is the default. A file that names no sizes has one, `{}`."""

    def trials(self, shape: Mapping[str, int]) -> dict[Config, Trial]:
        """The trial of each config at a shape. Raises `UsageError` if that shape was not recorded."""

    def label(self, name: str) -> str | None:
        """The `kernel`, `device` or `dtype` that the file names for all its trials, if it names one."""

    def __tunefork_identity__(self) -> object:
        """A digest of the content, so that results stored for a file do not outlive a change to it."""


@attrs.frozen
class RecordingSource(KernelSource):
    """A kernel source that reads one file format of recordings. A subclass sets `suffixes` and defines `read`.

    Once it is offered by `tunefork_kernels`, its files serve as targets, for `replay:path=` and for `tunefork compare`.
    """

    path: Path = attrs.field(converter=Path, metadata={"help": "the file to read"})

    @abstractmethod
    def read(self) -> Recording:
        """Read `self.path`. Raises `UsageError`, with the file's name and the cause, if it is no such recording."""

    def build(self, device: Device) -> Kernel:
        return recorded_kernel(self.read())


class RecordingProvider(Provider):
    """A provider that looks trials up in a recording and runs nothing, as `replay` does."""

    @abstractmethod
    def kernel_of(self, recording: Recording) -> Kernel:
        """A kernel whose space is the recorded configs, on a device for which this provider is picked."""


def read_recording(path: Path, source: str | None = None) -> Recording:
    """Read a file by the installed `RecordingSource` that is named, or else by the one for the file's suffix.

    A file whose suffix no source has is read as CSV. Raises `UsageError`.
    """
    name = source or _source_for(path)
    reader = registry().find("kernel", name).value
    if not issubclass(reader, RecordingSource):
        raise UsageError(f"kernel {name} cannot read {path}: it is no RecordingSource")
    recording: Recording = reader(path=path).read()
    return recording


def recorded_kernel(recording: Recording) -> Kernel:
    """The kernel that replays a recording when it is tuned."""
    return lookup(RecordingProvider, defaults.REPLAY).kernel_of(recording)


def _source_for(path: Path) -> str:
    for name, offer in registry().offers("kernel").items():
        if issubclass(offer.value, RecordingSource) and path.name.lower().endswith(offer.value.suffixes):
            return name
    return defaults.CSV_RECORDING
