"""The parts of the page that set several runs side by side."""

import re
import statistics
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

from tunefork import Config, Profile

from . import charts, wording
from .details import Figure
from .grids import config_names, transfer_grid
from .runs import Run
from .tables import Column, Table, column, config_columns, filled, prose

MAX_DRAWN_SHAPES = 24
_MAX_LABEL = 20
_LEADERS = 5


def moment(finished: datetime) -> str:
    return f"{finished.astimezone(timezone.utc):%Y-%m-%d %H:%M} UTC"


def index_table(runs: Sequence[Run], links: Sequence[str]) -> Table:
    columns = [
        column("Kernel", (run.kernel or "(unnamed)" for run in runs), style="word"),
        _in_order("Call", [wording.pairs(run.call) for run in runs]),
        column("Device", (run.device for run in runs), style="word"),
        *_outcomes(runs),
        *_origins(runs),
    ]
    return Table("All results", filled(columns), links)


def where_time_goes(profile: Profile, sections: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """What the page says of a profile. A tuned kernel's row leads to its section."""
    lines, total_us = profile.kernels, profile.time_us or 1
    anchors = {section["runs"][0].kernel: section["anchor"] for section in reversed(sections)}
    columns = [
        column("Kernel", (line.short_name or "(unnamed)" for line in lines), style="word"),
        column("Share", (line.time_us / total_us for line in lines), "{:.1%}".format),
        column("GPU time", (line.time_us for line in lines), wording.duration),
        column("Calls", (line.calls for line in lines), "{:,}".format),
        column("State", (None if line.state == "other" else line.state for line in lines)),
        column("Saved", (line.saved_us for line in lines), wording.duration),
        column("Why", (line.why for line in lines), prose, "prose"),
    ]
    table = Table("Kernels by GPU time", filled(columns), [anchors.get(line.function) for line in lines])
    leaders = [(line.short_name, line.time_us / total_us) for line in lines[:_LEADERS]]
    return {"finding": f"{profile.summary()}.", "leaders": leaders, "table": table}


def across_shapes(family: Sequence[Run], labels: Sequence[str], anchors: Mapping[Run, str]) -> dict[str, Any]:
    """What the page says of a family. `anchors` has the runs that are shown in full."""
    names, objective = config_names(family), family[0].result.objective
    numbers = {config: at for at, config in enumerate(names, 1)}
    winners = {run.best.config for run in family if run.best}
    covers = [run.covered or (None, 0.0) for run in family]
    columns = [
        _in_order("Shape", labels),
        *([column(objective, (run.best_cost for run in family), wording.number)] if objective else []),
        *_outcomes(family),
        column("Winner", (run.best and numbers[run.best.config] for run in family), "W{}".format),
        *config_columns([run.best.config if run.best else {} for run in family]),
        column("Cover's loss", (None if pick is None else 1 + loss for pick, loss in covers), wording.change),
        column("Cover's config", (_cover_config(run, names) for run in family), prose),
        *_origins(family),
    ]
    found: dict[str, Any] = {
        "table": Table("Winners across shapes", filled(columns), [anchors.get(run) for run in family]),
        "finding": _finding(family, len(winners)),
        "figures": {},
    }
    # A page of hundreds of kernels draws only those of which it shows a run in full.
    if winners and any(run in anchors for run in family):
        step = -(-len(family) // MAX_DRAWN_SHAPES)
        drawn, named = family[::step], labels[::step]
        some = f" One shape in {step} is drawn." if step > 1 else ""
        if max(map(len, named)) > _MAX_LABEL:  # Cut short, the labels might all read the same.
            named = [re.sub(r"[^\s=]+=", "", label) for label in named]
            some += " Shapes are given by their values alone."
        if any(run.speedup for run in drawn):
            finding = f"Each shape's winner against its own default.{some}"
            chart = charts.speedups(named, [run.speedup for run in drawn], f"{finding} The table has the numbers.")
            found["figures"]["Speed-up by shape"] = Figure(finding, chart)
        if objective is None and (grid := transfer_grid(drawn, named, names)):
            finding = _grid_finding(len(grid.columns), len(names), any(run.covered for run in family)) + some
            found["figures"]["How winners carry over"] = Figure(finding, charts.heat_map(grid, finding), grid)
    return found


def _cover_config(run: Run, names: Mapping[Config, str]) -> str | None:
    if run.covered is None:
        return None
    pick = run.covered[0]
    return "none works" if pick is None else f"{names[pick]}: {wording.pairs(pick)}"


def _grid_finding(drawn: int, named: int, has_cover: bool) -> str:
    which = "each config that the table names" if drawn == named else f"{drawn} of the {named} configs in the table"
    dot = "A dot means not tried there."
    if has_cover:
        dot = (
            "The cover timed more configs than the search did, so one may have beaten the outlined winner. "
            "It keeps only the time of its pick for each shape, and a dot means no time on record."
        )
    return f"The time of {which} at each shape, over that shape's best. {dot}"


def _finding(family: Sequence[Run], distinct: int) -> str:
    usable = sum(run.best is not None for run in family)
    if not usable:
        return "No shape has a usable config."
    finding = f"{wording.count(distinct, 'distinct winner')} in {wording.count(usable, 'result')}."
    if lacking := len(family) - usable:
        finding += f" {lacking:,} more had no usable config."
    ratios = [run.speedup for run in family if run.speedup]
    if len(ratios) > 1:
        low, middle, high = map(wording.times, (min(ratios), statistics.median(ratios), max(ratios)))
        finding += f" Speed-ups over the default run from {low} to {high}, with a median of {middle}."
    if len(ratios) < usable:
        finding += " Where a run has no usable default, no speed-up is stated."
    return finding


def _in_order(title: str, texts: Sequence[str]) -> Column:
    """Sorts as given, since as text M=1024 would come before M=16."""
    return Column(title, list(map(prose, texts)), list(range(len(texts))), "call")


def _outcomes(runs: Sequence[Run]) -> list[Column]:
    checks = ((run.result.checked or "unchecked") if run.best else "no usable config" for run in runs)
    return [
        column("Time", (run.best.time_us if run.best else None for run in runs), wording.duration),
        column("Speed-up", (run.speedup for run in runs), wording.times),
        column("Check", checks),
    ]


def _origins(runs: Sequence[Run]) -> list[Column]:
    return [
        column("Trials", (len(run.result.trials) for run in runs), "{:,}".format),
        column("Finished", (run.finished and moment(run.finished) for run in runs)),
        column("ID", (run.stored.id if run.stored else None for run in runs)),
    ]
