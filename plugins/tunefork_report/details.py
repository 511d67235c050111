"""One run's part of the page: its figures, and the sentences that say what they show."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from tunefork.kit import side_by_side

from . import charts, wording
from .analysis.causes import causes
from .analysis.influence import MIN_CONFIGS, MIN_EXPLAINED, Influence, Parameter, influence, varied
from .analysis.spending import arrivals_s, spending
from .analysis.uncertainty import MIN_SAMPLES, Estimate, estimate, ratio_range
from .grids import parameter_grid
from .pasting import paste
from .runs import Run
from .tables import member_table, trial_table

MAX_CAUSES = 12
# "Near" the winner's time, for saying when a search had got most of its gain.
_NEAR = 0.02


@attrs.frozen
class Figure:
    """One figure of a run: the sentence that says what it shows, and its chart if there is one."""

    finding: str
    chart: str | None = None
    grid: charts.Grid | None = None


@attrs.frozen
class Weight:
    """One parameter's row in the table of what mattered: its share of the influence, and the winner's value."""

    name: str
    share: float | None
    chosen: str
    otherwise: str
    """The best that was measured with any other value."""


def details(run: Run) -> dict[str, Any]:
    """The variables of the template `run.html`."""
    result, parameters = run.result, varied(run)
    failures = causes(result.trials, [each.name for each in parameters])
    found = {
        "run": run,
        "result": result,
        "statuses": Counter(trial.status for trial in result.trials).most_common(),
        "causes": [(cause, member_table(cause)) for cause in failures[:MAX_CAUSES]],
        "rarer_causes": len(failures[MAX_CAUSES:]),
        "faults": [cause for cause in failures if cause.status != "rejected"],
        "spending": spending(run),
        "drift": _drift(run),
        "trials": trial_table(run),
        "sides": side_by_side(result) if run.best else [],
    }
    if run.best is None:
        return found
    best, default = estimate(run.best), estimate(run.default) if run.default else None
    span = None if default is None or run.best is run.default else ratio_range(default, best)
    model = influence(parameters, run.costs)
    parameters.sort(key=lambda each: (-model.shares.get(each.name, 0), -len(each.values)))
    winner = next(at for at, trial in enumerate(result.trials) if trial is run.best)
    return {
        **found,
        "paste": paste(run),
        "best": best,
        "default": default,
        "span": span,
        "comparison": _comparison(run, best, default, span),
        "progress": _progress(run, winner),
        "model": model,
        "unranked": _why_unranked(model, parameters),
        "weights": [_weight(run, each, winner, model.shares) for each in parameters],
        "heat": _heat(run, parameters, bool(model.shares)),
    }


def _comparison(run: Run, best: Estimate, default: Estimate | None, span: tuple[float, float] | None) -> Figure:
    result, rows = run.result, {"winner": best}
    if len(run.ranked) > 1 and run.ranked[1] is not run.default:
        rows["runner-up"] = estimate(run.ranked[1])
    if default is not None and run.best is not run.default:
        rows["default"] = default
    if result.peer_us and 0 < result.peer_us < math.inf:
        rows["PyTorch"] = Estimate(result.peer_us)
    if default is None and result.default is None:
        finding = "No gain is stated, as the run had no default. To measure one, give the config in use as the default."
    elif default is None:
        finding = "No gain is stated, as there is no usable time for the default."
    elif run.best is run.default:
        finding = "The default is the winner, so tuning gained nothing."
    elif span is None:
        finding = f"The noise is unknown: an interval needs {MIN_SAMPLES} samples of both the winner and the default."
    elif span[0] > 1 or span[1] < 1:
        finding = f"The winner is {'faster' if span[0] > 1 else 'slower'} than the default, beyond this run's noise."
    else:
        finding = "The intervals of the winner and the default overlap, so the difference may be noise."
    if len(run.ranked) > 1 and not result.objective:
        close = ratio_range(estimate(run.ranked[1]), best)
        if "runner-up" in rows and close and close[0] <= 1:
            finding += " The runner-up's interval overlaps the winner's."
    spoken = ", ".join(f"{name} {wording.duration(each.time_us)}" for name, each in rows.items())
    return Figure(finding, charts.comparison(rows, f"Times: {spoken}."))


def _progress(run: Run, winner: int) -> Figure:
    result, arrived, best_cost = run.result, arrivals_s(run), run.best_cost
    assert best_cost is not None
    moments: Sequence[float] = arrived or range(1, len(result.trials) + 1)
    # A trial that ran but lacks the objective is neither a point nor a failure.
    shown = (at for at, t in enumerate(result.trials) if run.costs[at] is not None or t.time_us is None)
    order = sorted(shown, key=moments.__getitem__)

    def when(at: int) -> str:
        return f"after {wording.seconds(moments[at])}" if arrived else f"at trial {at + 1:,}"

    finding = f"The winner came {when(winner)}"
    finding += "." if arrived else f" of {len(moments):,}."
    near = next(
        at for at in order if (cost := run.costs[at]) is not None and cost - best_cost <= _NEAR * abs(best_cost)
    )
    if when(near) != when(winner):
        finding += f" The first config within {_NEAR:.0%} of it came {when(near)}."
    unit, size = ("", 1.0) if result.objective else wording.unit(best_cost)
    default = run.default.cost(result.objective) if run.default else None
    chart = charts.progress(
        [moments[at] for at in order],
        [None if (cost := run.costs[at]) is None else cost / size for at in order],
        winner=order.index(winner),
        default=None if default is None else default / size,
        x_title="seconds of search" if arrived else "trial, in the order tried",
        y_title=wording.text(result.objective, 24) if result.objective else f"time ({unit})",
        description=f"Each trial and the best so far. {finding}",
    )
    return Figure(finding, chart)


def _why_unranked(model: Influence, parameters: Sequence[Parameter]) -> str | None:
    if model.shares:
        return None
    if not parameters:
        return "No parameter took more than one value."
    if model.configs < MIN_CONFIGS:
        return f"Ranking the parameters takes {MIN_CONFIGS} measured configs, and this run has {model.configs}."
    if model.explained is None:
        return "The measured configs do not differ enough to rank the parameters."
    if model.explained < MIN_EXPLAINED:
        return f"No ranking: a model of these {model.configs} configs predicts them too poorly. More trials may help."
    return "No ranking: the parameters always changed together, so their effects cannot be told apart."


def _weight(run: Run, parameter: Parameter, winner: int, shares: Mapping[str, float]) -> Weight:
    chosen = parameter.codes[winner]
    costs = zip(run.costs, (parameter.codes != chosen).tolist(), strict=True)
    other = min((cost for cost, differs in costs if differs and cost is not None), default=None)
    if other is None:
        otherwise = "none usable"
    elif run.result.objective or not run.best_cost:
        otherwise = wording.number(other)
    else:
        otherwise = wording.change(other / run.best_cost)
    return Weight(parameter.name, shares.get(parameter.name), parameter.values[chosen], otherwise)


def _heat(run: Run, parameters: Sequence[Parameter], ranked: bool) -> Figure | None:
    if len(parameters) < 2:
        return None
    grid = parameter_grid(run, *parameters[:2])
    which = "that matter most" if ranked else "with the most values"
    what = f"The least {wording.text(run.result.objective, 40)}" if run.result.objective else "The best time"
    scale = "" if run.result.objective else ", over the winner's,"
    finding = f"{what}{scale} at each pair of values of the two parameters {which}."
    return Figure(finding, charts.heat_map(grid, f"Heat map. {finding} A table of it follows."), grid)


def _drift(run: Run) -> Figure:
    by_device: dict[str, list[float | None]] = {}
    for each in run.result.baseline_runs:
        by_device.setdefault(each.device, []).append(each.time_us if 0 < (each.time_us or 0) < math.inf else None)
    changes: dict[str, list[float | None]] = {}
    for device, times_us in by_device.items():
        valid = [each for each in times_us if each]
        if len(valid) > 1:
            median_us = statistics.median(valid)
            changes[device] = [each and each / median_us - 1 for each in times_us]
    if not changes:
        return Figure("The baseline was not measured repeatedly, so drift is unknown.")
    every = [each for values in changes.values() for each in values if each is not None]
    beyond = sum(abs(each) > charts.DRIFT_BAND for each in every)
    extent = f"{wording.change(1 + min(every))} to {wording.change(1 + max(every))}"
    if beyond:
        finding = f"{beyond:,} of {len(every):,} measurements of the baseline lay over 3% from their median ({extent})."
    else:
        finding = f"Steady: all {len(every):,} measurements of the baseline lay within 3% of their median ({extent})."
    if failed := sum(each is None for times_us in by_device.values() for each in times_us):
        finding += f" {failed:,} more failed."
    if len(changes) > charts.MAX_DEVICES:
        finding += f" The {charts.MAX_DEVICES} least steady of {len(changes)} devices are drawn."
        worst = sorted(changes, key=lambda device: -max(abs(each or 0) for each in changes[device]))
        changes = {device: changes[device] for device in worst[: charts.MAX_DEVICES]}
    return Figure(finding, charts.drift(changes, f"The baseline's time through the run. {finding}"))
