"""Reads and writes CSV recordings, with the kernel, device and dtype in further columns."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import Exporter, Stored
from tunefork.kit import csv_text, read_recording, winners

from .. import reading
from ..found import Found, fastest_first
from ..writing import file_stem, placed, save_own, warn

_MEASURED = ("status", "time_us", "compile_s")
_LAST = ("samples", "timer", "error", "kernel", "device", "dtype")
_ELEMENT = re.compile(r"(.+)\[[0-9]+\]")


def read(path: Path) -> Found:
    """The file is read as CSV whatever its suffix, by the kernel source that reads it for replay."""
    recording = read_recording(path, "recorded")
    dtype = recording.label("dtype")
    configs = []
    for shape in recording.shapes:
        key = _key(shape)
        if dtype:
            key["dtype"] = dtype
        configs += fastest_first(recording.trials(shape).values(), key)
    return Found(kernel=recording.label("kernel"), device=recording.label("device"), configs=configs)


def _key(shape: Mapping[str, int]) -> dict[str, Any]:
    key: dict[str, Any] = {}
    for name, size in shape.items():
        if (element := _ELEMENT.fullmatch(name)) and element[1] not in shape:
            key[element[1]] = (*key.get(element[1], ()), size)
        else:
            key[name] = size
    return key


@attrs.frozen
class Csv(Exporter):
    """A file of all the trials for each kernel and device, and for each part of the key that is no size."""

    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        groups: dict[str, list[tuple[dict[str, int], Stored]]] = {}
        for record in winners(records, keep_ties=True):
            names = {name for trial in record.result.trials for name in trial.config}
            if taken := [name for name in names if name.lower() in ("shape", *_MEASURED, *_LAST)]:
                warn(f"{record.kernel} is left out: its tunable {taken[0]} has the name of another column")
                continue
            parts = dict(_parts(record.key))
            shape = {name: value for name, value in parts.items() if _is_size(name, value)}
            rest = sorted((name, None if name in shape else ascii(value)) for name, value in parts.items())
            digest = hashlib.sha256(ascii([record.kernel, record.device, rest]).encode()).hexdigest()[:8]
            groups.setdefault(f"{file_stem(record.kernel)}-{digest}.csv", []).append((shape, record))
        texts = {name: _spell(group) for name, group in groups.items()}
        return save_own(placed(texts, out, ".csv"), records, _is_ours, replace)


def _parts(key: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in key.items():
        if type(value) is tuple and value and all(_is_size(name, item) for item in value):
            yield from ((f"{name}[{at}]", item) for at, item in enumerate(value))
        else:
            yield name, value


def _is_size(name: str, value: Any) -> bool:
    return type(value) is int and 0 < value < 10**30 and bool(re.fullmatch(r"[\w.\[\]]+", name))


def _is_ours(path: Path) -> bool:
    header = reading.read_text(path).partition("\n")[0].rstrip()
    return header.startswith("shape,") and header.endswith(",".join(_LAST))


def _spell(group: list[tuple[dict[str, int], Stored]]) -> str:
    trials = [trial for _, record in group for trial in record.result.trials]
    tunables = list(dict.fromkeys(name for trial in trials for name in trial.config))
    reserved = {name.lower() for name in ("shape", *tunables, *_MEASURED, *_LAST)}
    metrics = sorted({name for trial in trials for name in trial.metrics if name.lower() not in reserved})
    rows: list[Sequence[Any]] = [["shape", *tunables, *_MEASURED, *metrics, *_LAST]]
    for shape, record in sorted(group, key=lambda member: list(member[0].values())):
        sizes = ",".join(f"{name}={size}" for name, size in shape.items())
        about = (record.kernel, record.device, record.key.get("dtype"))
        for trial in record.result.trials:
            values = (str(trial.config.get(name, "")) for name in tunables)
            samples = " ".join(f"{sample:.6g}" for sample in trial.samples_us)
            numbers = (trial.time_us, trial.compile_s, *map(trial.metrics.get, metrics))
            rows.append([sizes, *values, trial.status, *numbers, samples, trial.timer, trial.error, *about])
    return csv_text(rows)
