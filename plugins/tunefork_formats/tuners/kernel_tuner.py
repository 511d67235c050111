"""Reads Kernel Tuner's cache files, whose times are in milliseconds."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

from tunefork import Config, Status, Trial

from .. import reading
from ..found import Found, measured

_FAILURES: dict[str, Status] = {
    "InvalidConfig": "rejected",
    "CompilationFailedConfig": "compile_error",
    "RuntimeFailedConfig": "launch_error",
    "ErrorConfig": "launch_error",
}
# Early versions wrote this time for a failure.
_FAILED_MS = 1e20
_NO_METRICS = ("time", "compile_time", "verification_time", "benchmark_time", "strategy_time", "framework_time")


def claims(path: Path, data: Any) -> bool:
    return isinstance(data, dict) and "tune_params_keys" in data


def mended(text: str) -> Any:
    """The cache of a run that was interrupted, up to its last whole entry. None if it is no such thing."""
    if '"tune_params_keys"' in text:
        for body in (text.rstrip().removesuffix(","), text[: text.rfind("}") + 1]):
            for ending in ("}}", "}"):
                with contextlib.suppress(json.JSONDecodeError):
                    return reading.parse_json(body + ending)
    return None


def read(path: Path, data: Any) -> Found:
    header = reading.mapping(data, "the file")
    listed = reading.sequence(header.get("tune_params_keys"), "tune_params_keys")
    names = [name for each in listed if (name := reading.optional_text(each, "a tunable's name"))]
    trials = []
    for label, entry in reading.mapping(header.get("cache", {}), "cache").items():
        with reading.blaming(f"entry {label[:60]}"):
            trials.append(_trial(reading.mapping(entry, "it"), names))
    size = header.get("problem_size")
    sizes = dict(zip(("size_x", "size_y", "size_z"), size if isinstance(size, list) else [size], strict=False))
    key = {name: reading.whole(value, "problem_size") for name, value in sizes.items() if reading.number(value)}
    kernel, device = (reading.optional_text(header.get(name), name) for name in ("kernel_name", "device_name"))
    return measured(trials, key, kernel, device)


def _trial(entry: dict[str, Any], names: list[str]) -> Trial:
    if missing := [name for name in names if name not in entry]:
        raise ValueError(f"it has no {missing[0][:60]}")
    config: Config = reading.config({name: entry[name] for name in names}, "its config")
    compile_ms = reading.number(entry.get("compile_time"))
    compile_s = None if compile_ms is None else max(0.0, compile_ms / 1e3)
    # A failure is named in `__error__`, or by older versions in place of the objective, which may be any metric.
    for word in (value for name, value in entry.items() if name not in config):
        if isinstance(word, str) and word in _FAILURES:
            return Trial(config, _FAILURES[word], error=f"recorded as {word}", compile_s=compile_s)
    time_ms = reading.number(entry.get("time"))
    if entry.get("__error__") or (time_ms or 0) >= _FAILED_MS:
        return Trial(config, "launch_error", error="recorded as a failure", compile_s=compile_s)
    if time_ms is None or time_ms <= 0:
        raise reading.wrong("time", "a number above 0, or the name of a failure", entry.get("time"))
    samples = reading.times(entry.get("times"), "times", 1e3)
    others = {name: reading.number(value) for name, value in entry.items() if name not in config}
    metrics = {name: value for name, value in others.items() if value is not None and name not in _NO_METRICS}
    return Trial(config, "ok", time_ms * 1e3, samples_us=samples, timer="replay", compile_s=compile_s, metrics=metrics)
