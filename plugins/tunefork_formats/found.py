"""Holds what a reader makes of a file, whatever its format."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import Config, Trial, UsageError
from tunefork.kit import printable

Key = Mapping[str, Any] | Sequence[Any]


@attrs.frozen(kw_only=True, eq=False)
class Found:
    """The configs that a reader found in one file, with what the file says of their kernel and device."""

    kernel: str | None = None
    device: str | None = None
    configs: Sequence[tuple[Key, Config]]
    """Best first."""
    trials: Sequence[Trial] = ()
    """Where the file has a time for each config of one problem, and so can be replayed."""
    shape: Mapping[str, int] = attrs.Factory(dict)


def measured(trials: Sequence[Trial], key: Key, kernel: str | None, device: str | None) -> Found:
    return Found(kernel=kernel, device=device, configs=fastest_first(trials, key), trials=trials, shape=sizes_of(key))


def fastest_first(trials: Iterable[Trial], key: Key) -> list[tuple[Key, Config]]:
    timed = sorted((trial for trial in trials if trial.time_us), key=lambda trial: trial.time_us or 0)
    return [(key, trial.config) for trial in timed]


def sizes_of(key: Key) -> dict[str, int]:
    named = key.items() if isinstance(key, Mapping) else ()
    return {name: value for name, value in named if type(value) is int and value > 0}


@attrs.frozen(eq=False)
class Recording:
    """The trials of a `Found`, as a `kit.Recording` of one shape. The store hashes this class's name."""

    path: Path
    tunables: tuple[str, ...]
    shapes: list[dict[str, int]]
    _trials: dict[Config, Trial]
    _labels: Mapping[str, str | None]
    _digest: str

    @classmethod
    def of(cls, path: Path, found: Found) -> Recording:
        trials: dict[Config, Trial] = {}
        for trial in found.trials:
            trials.setdefault(trial.config, trial)
        tunables = tuple(dict.fromkeys(name for config in trials for name in config))
        digest = hashlib.sha256(ascii([found.shape, *trials.values()]).encode()).hexdigest()
        labels = {"kernel": found.kernel, "device": found.device}
        return cls(path, tunables, [dict(found.shape)], trials, labels, digest)

    def __tunefork_identity__(self) -> str:
        return self._digest

    def label(self, name: str) -> str | None:
        return self._labels.get(name)

    def trials(self, shape: Mapping[str, int]) -> dict[Config, Trial]:
        if any(shape.get(name, size) != size for name, size in self.shapes[0].items()):
            sizes = ",".join(f"{name}={size}" for name, size in self.shapes[0].items())
            raise UsageError(printable(f"{self.path} has only the shape {sizes}"))
        return self._trials
