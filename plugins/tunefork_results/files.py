"""Handlers that save a result."""

import csv
import io
import json
import os
import sys
from pathlib import Path
from typing import Any

import attrs

from tunefork import Handler, Result, Sweep
from tunefork.kit import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def _writable(_: object, __: object, path: Path | None) -> None:
    """Checked before tuning, so that a typo costs no run."""
    if path is not None and (path.is_dir() or not path.parent.is_dir()):
        raise ValueError(
            f"cannot write {path}: " + ("it is a folder" if path.is_dir() else "its folder does not exist")
        )


@attrs.frozen
class _Saver(Handler):
    path: Path | None = attrs.field(
        default=None,
        converter=attrs.converters.optional(Path),
        validator=_writable,
        metadata={"help": "the file to write; stdout if left out"},
    )

    _results: list[Result] = attrs.field(factory=list, init=False, eq=False, repr=False)

    def _with_earlier(self, result: Result) -> list[Result]:
        """A file gets all the results of a sweep. A stream has had the earlier ones."""
        self._results.append(result)
        return self._results if self.path is not None and (self.path.is_file() or not self.path.exists()) else [result]

    def _save(self, text: str) -> None:
        if self.path is None:
            safe = "".join(f"{printable(line)}\n" for line in text.splitlines()) if sys.stdout.isatty() else text
            sys.stdout.write(safe)
            sys.stdout.flush()
            return
        data = text.encode(errors="backslashreplace")
        if self.path.exists() and not self.path.is_file():  # A pipe or a device cannot be replaced.
            self.path.write_bytes(data)
            return
        # A failed write must not destroy an earlier result.
        target = self.path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
        try:
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@attrs.frozen
class Json(_Saver):
    """Writes the result as one strict JSON object."""

    def finish(self, result: Result) -> None:
        results = self._with_earlier(result)
        data = (Sweep(tuple(results)) if len(results) > 1 else result).to_dict()
        self._save(json.dumps(data, allow_nan=False) + "\n")


@attrs.frozen
class Csv(_Saver):
    """Writes one row for each trial. The file can be replayed as a recorded space."""

    def finish(self, result: Result) -> None:
        trials = [(each.shape, trial) for each in self._with_earlier(result) for trial in each.trials]
        # The tunables come before `status`, which is how a reader tells them from the other columns.
        tunables = list(dict.fromkeys(name for _, trial in trials for name in trial.config))
        metrics = sorted({name for _, trial in trials for name in trial.metrics})
        text = io.StringIO()
        writer = csv.writer(text)
        header = ["shape", *tunables, "status", "time_us", "compile_s", *metrics, "samples", "timer", "error"]
        writer.writerow(map(_cell, header))
        for shape, trial in trials:
            row = [
                ",".join(f"{name}={size}" for name, size in shape.items()),
                *((str(trial.config[name]) if name in trial.config else None) for name in tunables),
                trial.status,
                trial.time_us,
                trial.compile_s,
                *map(trial.metrics.get, metrics),
                " ".join(f"{sample:.6g}" for sample in trial.samples_us),
                trial.timer,
                trial.error,
            ]
            writer.writerow(map(_cell, row))
        self._save(text.getvalue())


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula, so such text gets a leading apostrophe."""
    if not isinstance(value, str) or not value.lstrip("' ").startswith(_FORMULA_STARTS):
        return value
    try:
        float(value)
    except ValueError:
        return f"'{value}"
    return value
