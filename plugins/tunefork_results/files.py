"""The `json` and `csv` handlers, which save a result to a file or to stdout."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import attrs

from tunefork import Handler, Result, Sweep
from tunefork.kit import csv_text, printable, write_file


def _writable(_: object, __: object, path: Path | None) -> None:
    """Checked before tuning, so that a typo costs no run."""
    if path is None:
        return
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: its folder does not exist")


@attrs.frozen
class _Saver(Handler):
    """A handler that writes to `path`. One instance sees all the results of a sweep."""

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
        is_file = self.path is not None and (self.path.is_file() or not self.path.exists())
        return self._results if is_file else [result]

    def _save(self, text: str) -> None:
        if self.path is None:
            safe = "".join(f"{printable(line)}\n" for line in text.splitlines()) if sys.stdout.isatty() else text
            sys.stdout.write(safe)
            sys.stdout.flush()
        else:
            write_file(self.path, text)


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
        header = ["shape", *tunables, "status", "time_us", "compile_s", *metrics, "samples", "timer", "error"]
        rows: list[Sequence[object]] = [header]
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
            rows.append(row)
        self._save(csv_text(rows))
