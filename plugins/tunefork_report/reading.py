"""Reads back what `--json` and the `json` handler write. Nothing in a file is taken on trust."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from tunefork import BaselineRun, Config, Cover, Device, KernelTime, Profile, Result, Status, Sweep, Trial, UsageError
from tunefork.kit import printable, read_text

from . import wording

MAX_BYTES = 64 << 20
MAX_DEPTH = 32
_VERSION = 1
_TELLING = {"device", "kernels"}
_TOO_DEEP = f"it is nested over {MAX_DEPTH} deep"
_NOT_BLANK = re.compile(r"\S")

Reader = Callable[[Any], Any]


def read_results(path: Path) -> list[Sweep | Profile]:
    """A sweep or a profile for each object in the file. The `json` handler prints one for each shape."""
    try:
        if not (sweeps := list(map(_sweep_or_profile, _objects(_text_of(path))))):
            raise ValueError("it is empty")
    except OSError as error:
        problem = error.strerror
    except RecursionError:
        problem = _TOO_DEEP
    except json.JSONDecodeError as error:
        problem = f"it is not JSON: {error}"
    except ValueError as error:
        problem = str(error)
    else:
        return sweeps
    raise UsageError(printable(f"cannot read {path}: {problem}"))


def _text_of(path: Path) -> str:
    try:
        return read_text(path, MAX_BYTES)
    except ValueError as error:
        raise ValueError(f"it is {error}") from None


def _objects(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_BLANK.search(text, end):
        data, end = decoder.raw_decode(text, start.start())
        level = [data]
        for _ in range(MAX_DEPTH):
            inside = (each.values() if type(each) is dict else each for each in level if type(each) in (dict, list))
            level = [item for items in inside for item in items if type(item) in (dict, list)]
        if level:
            raise ValueError(_TOO_DEEP)
        yield data


def _sweep_or_profile(data: Any) -> Sweep | Profile:
    if isinstance(data, dict) and "pins" in data:
        raise ValueError("it is a pin file, so give it as --store")
    if not isinstance(data, dict) or "version" not in data or not (data.get("results") or {*data} & _TELLING):
        raise ValueError("it is not a result of `tunefork tune --json`, and no profile")
    if data["version"] != _VERSION:
        raise ValueError(f"it has format {wording.text(repr(data['version']), 20)}, and this tunefork reads {_VERSION}")
    if "kernels" in data:
        return Profile.of(_at("kernels", _each(_KERNEL_TIME), data["kernels"]))
    sweep: Sweep = _SWEEP(data) if "results" in data else Sweep((_RESULT(data),))
    if sweep.cover and not len(sweep.cover.choices) == len(sweep.cover.losses) == len(sweep.results):
        raise ValueError("its cover does not have one choice for each result")
    return sweep


def _of(kind: type, name: str) -> Reader:
    def read(value: Any) -> Any:
        if type(value) is not kind:
            raise ValueError(f"expected {name}, not {wording.text(json.dumps(value), 40)}")
        return value

    return read


_text, _list, _object = _of(str, "text"), _of(list, "a list"), _of(dict, "an object")


def _number(value: Any) -> float:
    """Strict JSON spells what is not finite as text."""
    if value in ("nan", "inf", "-inf"):
        return float(value)
    if type(value) is int and abs(value) >= 2**1023:
        raise ValueError("a number is too large")
    number: float = value if type(value) is int else _of(float, "a number")(value)
    return number


def _time(value: Any) -> float:
    if not 0 <= (number := _number(value)) < 1e30:
        raise ValueError(f"expected a time, not {number}")
    return number


def _whole(value: Any) -> int:
    number = _number(value)
    if not math.isfinite(number) or number != int(number):
        raise ValueError(f"expected a whole number, not {number}")
    return int(number)


def _one_of(*choices: str) -> Reader:
    def read(value: Any) -> Any:
        if value not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}, not {wording.text(json.dumps(value), 40)}")
        return value

    return read


def _at(place: str | int, reader: Reader, value: Any) -> Any:
    try:
        return reader(value)
    except ValueError as error:
        raise ValueError(f"{wording.text(place, 40)}: {error}") from None


def _each(reader: Reader) -> Reader:
    return lambda items: tuple(_at(at, reader, item) for at, item in enumerate(_list(items)))


def _by_name(reader: Reader) -> Reader:
    return lambda items: {name: _at(name, reader, item) for name, item in _object(items).items()}


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_value, value))
    return json.dumps(value) if isinstance(value, dict) else value


def _config(data: Any) -> Config:
    return Config(_by_name(_value)(data))


def _record(make: Callable[..., Any], needed: str, readers: Mapping[str, Reader]) -> Reader:
    """Unknown fields are passed over, as later releases may add some."""

    def read(data: Any) -> Any:
        given = {name: value for name, value in _object(data).items() if name in readers and value is not None}
        if missing := [name for name in needed.split() if name not in given]:
            raise ValueError(f"{missing[0]} is missing")
        return make(**{name: _at(name, readers[name], value) for name, value in given.items()})

    return read


_TRIAL = _record(
    Trial,
    "config status",
    {
        "config": _config,
        "status": _one_of(*get_args(Status)),
        "samples_us": _each(_number),
        "metrics": _by_name(_number),
        "derived": _by_name(_value),
        "final_rank": _whole,
        **dict.fromkeys(["error", "timer", "device"], _text),
        **dict.fromkeys(["time_us", "compile_s", "finished_s"], _number),
    },
)
_BASELINE_RUN = _record(
    lambda device, time_us=None: BaselineRun(device, time_us), "device", {"device": _text, "time_us": _number}
)
_DEVICE = _record(
    Device,
    "kind",
    {
        **dict.fromkeys(["kind", "name", "vendor", "arch"], _text),
        **dict.fromkeys(["index", "processors", "warp_size", "shared_bytes", "l2_bytes", "memory_bytes"], _whole),
    },
)
_RESULT = _record(
    Result,
    "name device trials",
    {
        "trials": _each(_TRIAL),
        "device": _DEVICE,
        "shape": _by_name(_whole),
        "default": _config,
        "baseline_runs": _each(_BASELINE_RUN),
        "hooked": _of(bool, "true or false"),
        "stopped": _one_of("done", "budget", "max_trials", "interrupted", "error"),
        "checked": _one_of("reference", "vote", "bits"),
        **dict.fromkeys(["name", "dtype", "target", "provider", "strategy", "objective", "snippet"], _text),
        **dict.fromkeys(["heuristics", "left_out", "tied", "notes"], _each(_text)),
        **dict.fromkeys(["space_size", "max_trials", "seed", "reused"], _whole),
        **dict.fromkeys(["budget_s", "flops", "bytes_moved", "elapsed_s", "peer_us"], _number),
        **dict.fromkeys(["tensor_bytes", "ceiling_gb_s", "ceiling_tflop_s"], _number),
    },
)
_COVER = _record(
    Cover,
    "configs choices losses",
    {
        "configs": _each(_config),
        "choices": _each(lambda data: None if data is None else _config(data)),
        "losses": _each(_number),
    },
)
_SWEEP = _record(Sweep, "results", {"results": _each(_RESULT), "cover": _COVER})
_KERNEL_TIME = _record(
    KernelTime,
    "name calls time_us",
    {
        **dict.fromkeys(["name", "why", "function"], _text),
        **dict.fromkeys(["calls", "winners"], _whole),
        "time_us": _time,
        "saved_us": lambda value: math.copysign(_time(abs(number := _number(value))), number),
        "state": _one_of("tuned", "guessed", "tunable", "left alone", "other"),
    },
)
