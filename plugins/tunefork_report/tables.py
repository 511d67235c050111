"""Tables that the page can sort. All formatting and ordering happens here: the browser only compares integers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Trial

from . import wording
from .analysis.causes import Cause, first_line
from .runs import Run, commonest

PAGE_ROWS = 20
_MAX_METRICS = 12


@attrs.frozen
class Column:
    """One column of a table, with its values already spelt and sorted."""

    title: str
    texts: Sequence[str]
    """The distinct values, in order."""
    codes: Sequence[int]
    """For each row its place in `texts`, or -1 for an empty cell."""
    style: str


@attrs.frozen
class Table:
    """A table whose rows the page can sort and show a page at a time."""

    caption: str
    columns: Sequence[Column]
    links: Sequence[str | None] = ()
    """For each row, the ID of the element that its first cell leads to. "ID:3" is the fourth row of the table there."""
    sorted_by: int | None = None
    remarks: Column | None = None
    """Text that is shown under its row, across the table, so that it can be read without scrolling sideways."""

    def __len__(self) -> int:
        return len(self.columns[0].codes)

    def data(self) -> dict[str, Any]:
        return {**attrs.asdict(self), "page_rows": PAGE_ROWS}


def column(title: str, values: Iterable[Any], show: Callable[[Any], str] = wording.text, style: str = "") -> Column:
    """None is an empty cell."""
    given = list(values)
    keys = [None if value is None else wording.order(value) for value in given]
    named = {key: value for key, value in zip(keys, given, strict=True) if key is not None}
    places = {key: at for at, key in enumerate(sorted(named))}
    return Column(
        wording.text(title, 60),
        [show(named[key]) for key in places],
        [-1 if key is None else places[key] for key in keys],
        style or ("number" if all(kind == 0 for kind, _ in places) else "word"),
    )


def config_columns(configs: Sequence[Mapping[str, Any]]) -> list[Column]:
    def cell(config: Mapping[str, Any], name: str) -> Any:
        return None if name not in config else "None" if config[name] is None else config[name]

    names = dict.fromkeys(commonest(configs))
    rest = (wording.pairs({name: config[name] for name in config if name not in names}) or None for config in configs)
    columns = [column(name, (cell(config, name) for config in configs)) for name in names]
    return [*columns, column("Other parameters", rest, prose, "prose")]


def prose(value: str) -> str:
    return wording.text(value, 300)


def filled(columns: Sequence[Column]) -> list[Column]:
    return [each for each in columns if each.texts] or [columns[0]]


def trial_table(run: Run) -> Table:
    """Best first, and then the rest in the order tried."""
    result, objective = run.result, run.result.objective
    ranks = {id(trial): rank for rank, trial in enumerate(run.ranked, 1)}
    rows = sorted(range(len(result.trials)), key=lambda at: ranks.get(id(result.trials[at]), len(ranks) + 1))
    trials = [result.trials[at] for at in rows]
    best_us = run.best.time_us if run.best else None
    metrics = [name for name in commonest((t.metrics for t in trials), _MAX_METRICS) if name != objective]
    ratios = (t.time_us / best_us if t.time_us and best_us else None for t in trials)
    columns = [
        column("Rank", (ranks.get(id(trial)) for trial in trials)),
        *([column(objective, (t.metrics.get(objective) for t in trials), wording.number)] if objective else []),
        column("Status", (trial.status for trial in trials), style="status"),
        column("Time", (trial.time_us for trial in trials), wording.duration),
        column("vs. winner", ratios, wording.change),
        *config_columns([trial.config for trial in trials]),
        column("Tried", (at + 1 for at in rows)),
        column("Samples", (len(trial.samples_us) or None for trial in trials)),
        column("Compile", (trial.compile_s for trial in trials), wording.seconds),
        *(column(name, (trial.metrics.get(name) for trial in trials), wording.number) for name in metrics),
    ]
    return Table("Trials", filled(columns), sorted_by=0 if ranks else None, remarks=_causes(trials))


def member_table(cause: Cause) -> Table:
    """The configs that failed for one cause. Each has its own message, unless all have the same."""
    columns = [column("#", range(1, len(cause.trials) + 1)), *config_columns([each.config for each in cause.trials])]
    messages = _causes(cause.trials)
    return Table("Configs that failed", filled(columns), remarks=messages if len(messages.texts) > 1 else None)


def _causes(trials: Sequence[Trial]) -> Column:
    return column("Cause", (first_line(trial) or None for trial in trials), prose, "prose")
