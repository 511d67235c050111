"""A finished search as the store keeps it. `ConfigCodec` turns its portable configs back into those of a space."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, get_args

import attrs

from .._model.arrays import is_array
from .._model.config import Config
from .._model.device import Device
from .._model.problem import Problem
from .._model.result import BaselineRun, Checked, Result, Trial, plain
from .keys import Key, portable, to_json, values_from_json

_Reader = Callable[[Any], object]
"""Converts one field from JSON, and raises if it is malformed."""


@attrs.frozen(kw_only=True)
class Record:
    """One finished search as the store keeps it: its key, its result with all trials, and what it cost.

    It is made when a search ends with a winner, and lives as one JSON file in its key's folder. Its configs are
    portable.
    """

    key: Key
    definition: str
    """The function's module and qualified name."""
    finished: datetime
    spent_s: float
    """The time of all the runs that went into it, as a search can be resumed."""
    timeout_s: float
    converged: bool
    """Whether the strategy has ever ended by itself."""
    result: Result
    depends: str | None = None
    """A digest of what else the result depends on, such as the user's timer. None in a record of the first release."""
    confirmed: tuple[str, ...] = ()
    """The digests of the `Sizes` at which the winner has passed its check. The tuned call's come first."""
    refuted: tuple[Trial, ...] = ()
    """The configs that a program's later data has proved wrong at this key. They need not be among its trials."""

    @property
    def has_refuted_winner(self) -> bool:
        """If so, it has no other config that works, and `confirmed` has only the sizes where that one is let off."""
        return any(trial.config == self.result.best.config for trial in self.refuted)

    def to_json(self) -> dict[str, Any]:
        result = attrs.evolve(self.result, trials=()).to_dict()
        kept = [name for name in _RESULT if name not in _MEASURED or result[name] is not None]
        if not (self.result.tied or self.result.left_out):
            kept.remove("tied")
        return {
            "key": self.key.to_json(),
            "definition": self.definition,
            "finished": self.finished.isoformat(timespec="microseconds"),
            "spent_s": self.spent_s,
            "timeout_s": self.timeout_s,
            "converged": self.converged,
            **({} if self.depends is None else {"depends": self.depends, "confirmed": list(self.confirmed)}),
            **({"refuted": [trial_to_json(trial) for trial in self.refuted]} if self.refuted else {}),
            "result": {
                **{field.name: result[field.name] for field in attrs.fields(Result) if field.name in kept},
                "default": None if self.result.default is None else to_json(self.result.default),
            },
            "trials": [trial_to_json(trial) for trial in self.result.trials],
        }

    @classmethod
    def from_json(cls, data: Any) -> Record:
        result = Result(**_read(data["result"], _RESULT), trials=tuple(map(trial_from_json, data["trials"])))
        finished = datetime.fromisoformat(data["finished"])
        if finished.tzinfo is None:
            raise ValueError("its time has no zone")
        if not result.ranked:
            raise ValueError("it has no winner")
        if "tied" not in data["result"] and result.checked in (None, "vote") and len(result.ranked) > 1:
            result = attrs.evolve(result, tied=result.left_out)  # The first release did not tell scratch from a tie.
        return cls(
            key=Key.from_json(data["key"]),
            definition=str(data["definition"]),
            finished=finished,
            spent_s=float(data["spent_s"]),
            timeout_s=float(data["timeout_s"]),
            converged=bool(data["converged"]),
            result=result,
            refuted=tuple(map(trial_from_json, data.get("refuted") or ())),
            **_read(data, {"depends": str, "confirmed": _texts}),
        )


def trial_to_json(trial: Trial) -> dict[str, Any]:
    """A trial as JSON, without its empty fields. Derived arguments are left out too: each call works them out."""
    given = ((name, getattr(trial, name)) for name in _TRIAL if name != "config")
    return {
        "config": to_json(trial.config),
        **{name: plain(value) for name, value in given if value not in (None, (), {})},
    }


def trial_from_json(data: Any) -> Trial:
    return Trial(**_read(data, _TRIAL))


def _read(data: Any, readers: Mapping[str, _Reader]) -> dict[str, Any]:
    """The fields of `data` that have a reader, each converted by it.

    Unknown fields are passed over, so that a later release can add some without a new format.
    """
    return {name: reader(data[name]) for name, reader in readers.items() if data.get(name) is not None}


def _config(data: Any) -> Config:
    return Config(values_from_json(data))


def _texts(data: Any) -> tuple[str, ...]:
    return tuple(map(str, data))


def _one_of(*choices: str) -> _Reader:
    """A reader that raises `ValueError` for anything but one of `choices`."""
    return lambda value: choices[choices.index(value)]


_TRIAL: Mapping[str, _Reader] = {
    "config": _config,
    **dict.fromkeys(["status", "error", "timer", "device"], str),
    **dict.fromkeys(["time_us", "compile_s", "finished_s"], float),
    "samples_us": list,
    "metrics": lambda data: {name: value if type(value) is int else float(value) for name, value in data.items()},
    "final_rank": int,
}
_DEVICE: Mapping[str, _Reader] = {
    **dict.fromkeys(["kind", "name", "vendor", "arch"], str),
    **dict.fromkeys(["index", "processors", "warp_size", "shared_bytes", "l2_bytes", "memory_bytes"], int),
}
# These are written only where they are known.
_MEASURED = ("tensor_bytes", "ceiling_gb_s", "ceiling_tflop_s")
_RESULT: Mapping[str, _Reader] = {
    **dict.fromkeys(["name", "dtype", "provider", "strategy", "snippet", "objective", "target"], str),
    **dict.fromkeys(["space_size", "max_trials", "seed", "reused"], int),
    **dict.fromkeys(["budget_s", "flops", "bytes_moved", "elapsed_s", "peer_us"], float),
    **dict.fromkeys(_MEASURED, float),
    **dict.fromkeys(["heuristics", "left_out", "tied", "notes"], _texts),
    "device": lambda data: Device(**_read(data, _DEVICE)),
    "shape": lambda data: {name: int(size) for name, size in data.items()},
    "default": _config,
    "hooked": bool,
    "stopped": _one_of("done", "budget", "max_trials"),
    "checked": _one_of(*get_args(Checked)),
    "baseline_runs": lambda data: tuple(
        BaselineRun(str(run["device"]), None if run["time_us"] is None else float(run["time_us"])) for run in data
    ),
}


def _holds_array(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_array, value))
    return is_array(value) and type(value).__module__ != "numpy"  # Of NumPy's, only scalars can be in a space.


class ConfigCodec:
    """Translates between one problem's configs and the portable forms in which they are stored.

    One is made for each search that uses the store. Making it raises `Unidentifiable` if a tunable's value has no
    digest.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        columns = [
            *((name, values) for name, values in problem.space.tunables.items() if not isinstance(values, range)),
            *((name, [value]) for name, value in (problem.default or {}).items()),
        ]
        self._portable = {(name, value): portable(value) for name, values in columns for value in values}
        self._live = {(name, stored): value for (name, value), stored in self._portable.items()}
        self.has_arrays = any(_holds_array(value) for _, value in self._portable)
        """Whether a tunable's value is an array, whose elements would show where a config is spelt out."""

    def freeze(self, config: Config) -> Config:
        """The portable form of a config, which need not be in the space."""
        known = self._portable
        return Config({pair[0]: known[pair] if pair in known else portable(pair[1]) for pair in config.items()})

    def thaw(self, stored: Config) -> Config:
        """A stored config with the problem's own values, as far as it still has them."""
        return Config({name: self._live.get((name, value), value) for name, value in stored.items()})

    def thaw_result(self, stored: Result) -> Result:
        if all(live is value for (_, value), live in self._live.items()):
            return stored
        trials = tuple(attrs.evolve(trial, config=self.thaw(trial.config)) for trial in stored.trials)
        return attrs.evolve(stored, trials=trials, default=stored.default and self.thaw(stored.default))

    def decode(self, stored: Config) -> Config | None:
        """The problem's own config for a stored one, or None if that is no longer in the space."""
        config = self.thaw(stored)
        return config if config == self._problem.default or config in self._problem.space else None
