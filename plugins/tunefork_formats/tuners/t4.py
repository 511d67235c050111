"""Reads and writes T4, the results format that Kernel Tuner, KTT and the Benchmark Hub for Auto-Tuning share."""

from __future__ import annotations

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import Exporter, Status, Stored, Trial

from .. import reading
from ..found import Found, measured
from ..writing import file_stem, is_plain, placed, save_own, warn

_STATUSES: dict[str, Status] = {
    "correct": "ok",
    "compile": "compile_error",
    "runtime": "launch_error",
    "timeout": "timeout",
    "correctness": "wrong",
    "constraints": "rejected",
}
_INVALIDITIES = {
    **{status: word for word, status in _STATUSES.items()},
    "duplicate": "correct",
    "crash": "runtime",
    "unstable": "correctness",
}
# As the hub's files spell it.
_MS = "miliseconds"
_UNITS_US = {
    **dict.fromkeys(["s", "seconds"], 1e6),
    **dict.fromkeys(["ms", "milliseconds", _MS], 1e3),
    **dict.fromkeys(["us", "µs", "microseconds"], 1.0),
    **dict.fromkeys(["ns", "nanoseconds"], 1e-3),
}
_TIME_NAMES = ("time", "runtime")


def claims(path: Path, data: Any) -> bool:
    if not isinstance(data, dict) or not isinstance(results := data.get("results"), list):
        return False
    return "schema_version" in data or any(isinstance(each, dict) and "invalidity" in each for each in results[:1])


def read(path: Path, data: Any) -> Found:
    version = reading.mapping(data, "the file").get("schema_version") or "1"
    if str(version).partition(".")[0] != "1":
        raise reading.wrong("schema_version", "1.x", version)
    about = reading.mapping(data.get("metadata") or {}, "metadata")
    unit_us = _unit_us(about.get("timeunit") or _MS)
    trials, doubtful = [], 0
    for number, entry in enumerate(reading.sequence(data.get("results"), "results"), 1):
        with reading.blaming(f"result {number}"):
            trial = _trial(reading.mapping(entry, "it"), unit_us)
        if trial.samples_us and not min(trial.samples_us) / 2 <= (trial.time_us or 0) <= max(trial.samples_us) * 2:
            trial, doubtful = attrs.evolve(trial, samples_us=()), doubtful + 1
        trials.append(trial)
    if doubtful:
        warn(f"{path}: in {doubtful:,} results the time is far from the runtimes, which are therefore ignored")
    key = {name: reading.frozen(value, name) for name, value in reading.mapping(about.get("key") or {}, "key").items()}
    kernel, device = (reading.optional_text(about.get(name), name) for name in ("kernel_name", "device_name"))
    return measured(trials, key, kernel, device)


def _unit_us(unit: Any) -> float:
    if str(unit).strip().lower() not in _UNITS_US:
        raise reading.wrong("a unit of time", "s, ms, us or ns", unit)
    return _UNITS_US[str(unit).strip().lower()]


def _trial(entry: dict[str, Any], unit_us: float) -> Trial:
    config = reading.config(entry.get("configuration"), "configuration")
    if (status := _STATUSES.get(word := str(entry.get("invalidity")))) is None:
        raise reading.wrong("invalidity", f"one of {', '.join(_STATUSES)}", entry.get("invalidity"))
    times = reading.mapping(entry.get("times") or {}, "times")
    # The schema has the first name, and Kernel Tuner writes the second.
    compiling = reading.number(times.get("compilation_time", times.get("compilation")))
    compile_s = None if compiling is None else max(0.0, compiling * (unit_us / 1e6))
    if status != "ok" or entry.get("correctness") == 0:
        error = reading.optional_text(entry.get("error"), "error") or f"recorded as {word}"
        return Trial(config, "wrong" if status == "ok" else status, error=error, compile_s=compile_s)
    samples = reading.times(times.get("runtimes"), "runtimes", unit_us)
    time_us, metrics = statistics.median(samples) if samples else None, {}
    for each in reading.sequence(entry.get("measurements") or [], "measurements"):
        name = (reading.optional_text(reading.mapping(each, "a measurement").get("name"), "its name") or "").strip()
        value = reading.number(each.get("value"))
        if name.lower() in _TIME_NAMES:
            if value is None:
                raise reading.wrong("the time of a correct result", "a number", each.get("value"))
            time_us = value * (_unit_us(each["unit"]) if each.get("unit") else unit_us)
        elif name and value is not None:
            metrics[name] = value
    if time_us is None:
        raise ValueError("it is correct, but has neither a measurement named time nor runtimes")
    return Trial(config, "ok", time_us, samples_us=samples, timer="replay", compile_s=compile_s, metrics=metrics)


@attrs.frozen
class T4(Exporter):
    """A file of all the trials for each record."""

    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        texts = {f"{file_stem(record.kernel)}-{record.id}_T4.json": _spell(record) for record in records}
        return save_own(placed(texts, out, ".json"), records, _is_ours, replace)


def _is_ours(path: Path) -> bool:
    data = reading.read_json(path)
    return claims(path, data) and isinstance(about := data.get("metadata"), dict) and about.get("tool") == "tunefork"


def _spell(record: Stored) -> str:
    about = {"timeunit": _MS, "tool": "tunefork", "kernel_name": record.kernel, "device_name": record.device}
    head = {"schema_version": "1.0.0", "metadata": {**about, "toolchain": record.toolchain, "key": _plain(record.key)}}
    results = ",\n".join(json.dumps(_entry(trial, record), allow_nan=False) for trial in record.result.trials)
    return f'{json.dumps(head)[:-1]}, "results": [\n{results}\n]}}\n'


def _plain(values: Any) -> dict[str, Any]:
    return {name: value if is_plain(value) else str(value) for name, value in values.items()}


def _entry(trial: Trial, record: Stored) -> dict[str, Any]:
    times: dict[str, Any] = {"runtimes": [sample / 1e3 for sample in trial.samples_us]}
    if trial.compile_s is not None:
        times.update(dict.fromkeys(["compilation_time", "compilation"], trial.compile_s * 1e3))
    metrics = {name: value for name, value in trial.metrics.items() if name.lower() not in _TIME_NAMES}
    measurements = [{"name": "time", "value": trial.time_us / 1e3, "unit": "ms"}] if trial.time_us else []
    measurements += [{"name": k, "value": v, "unit": ""} for k, v in metrics.items() if reading.number(v) is not None]
    return {
        "timestamp": record.finished.isoformat(),
        "configuration": _plain(trial.config),
        "times": times,
        "invalidity": _INVALIDITIES[trial.status],
        "correctness": int(trial.time_us is not None),
        "measurements": measurements,
        "objectives": [record.result.objective or "time"],
        **({"error": trial.error} if trial.error else {}),
    }
