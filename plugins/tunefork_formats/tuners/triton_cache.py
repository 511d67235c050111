"""Reads the files that `triton.autotune` writes with `cache_results=True`. They name no device and no argument."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from tunefork import Trial

from .. import reading
from ..found import Found, measured
from .triton_configs import read_config, read_key

SUFFIX = ".autotune.json"


def claims(path: Path, data: Any) -> bool:
    return isinstance(data, dict) and "configs_timings" in data


def read(path: Path, data: Any) -> Found:
    pairs = reading.sequence(reading.mapping(data, "the file").get("configs_timings"), "configs_timings")
    name = path.name.removesuffix(".gz")
    kernel = name[: -len(SUFFIX)] if name.lower().endswith(SUFFIX) else None
    return measured(list(map(_trial, pairs)), read_key(data.get("key", [])), kernel or None, None)


def _trial(pair: Any) -> Trial:
    if not isinstance(pair, list) or len(pair) != 2:
        raise reading.wrong("each of configs_timings", "a config and its times", pair)
    config, timing = read_config(pair[0]), pair[1]
    # The median comes first. A `do_bench` of the user's may give one number.
    median_ms = timing[0] if isinstance(timing, list) and timing else timing
    if median_ms in (math.inf, None):  # Tools that write strict JSON make null of Infinity.
        return Trial(config, "launch_error", error="recorded as a failure")
    if (time_ms := reading.number(median_ms)) is None or time_ms <= 0:
        raise reading.wrong("a time", "a number above 0", median_ms)
    return Trial(config, "ok", time_ms * 1e3, timer="replay")
