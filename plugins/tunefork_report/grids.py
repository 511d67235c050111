"""The numbers behind the heat maps."""

import math
from collections import Counter
from collections.abc import Sequence

from tunefork import Config

from . import wording
from .analysis.influence import Parameter
from .charts import Cell, Grid
from .runs import Run

MAX_ROWS, MAX_COLUMNS = 10, 7
# This many times the best cost, or more, gets the palest shade.
_PALEST = 4.0
_FAILED, _UNTRIED = Cell("failed"), Cell("·")


def parameter_grid(run: Run, first: Parameter, second: Parameter) -> Grid:
    """The least cost at each pair of values. Neighbouring values share a row or a column if there are too many."""
    down, across = sorted([first, second], key=lambda each: -len(each.values))
    (rows, row_of), (columns, column_of) = _bins(down, MAX_ROWS), _bins(across, MAX_COLUMNS)
    least: dict[tuple[int, int], float] = {}
    failed, winner = set(), None
    for trial, cost, spot in zip(run.result.trials, run.costs, zip(row_of, column_of, strict=True), strict=True):
        if cost is not None:
            least[spot] = min(cost, least.get(spot, math.inf))
        elif trial.status not in ("ok", "duplicate"):
            failed.add(spot)
        if trial is run.best:
            winner = spot
    low, high = min(least.values()), max(least.values())

    def cell(spot: tuple[int, int]) -> Cell:
        if (cost := least.get(spot)) is None:
            return _FAILED if spot in failed else _UNTRIED
        if run.result.objective is None and run.best_cost:
            return _relative(cost / run.best_cost, spot == winner)
        return Cell(wording.number(cost), (cost / 2 - low / 2) / (high / 2 - low / 2 or 1), spot == winner)

    cells = [[cell((y, x)) for x in range(len(columns))] for y in range(len(rows))]
    return Grid(down.name, rows, across.name, columns, cells)


def winners_by_frequency(family: Sequence[Run]) -> list[Config]:
    return [config for config, _ in Counter(run.best.config for run in family if run.best).most_common()]


def transfer_grid(family: Sequence[Run], labels: Sequence[str], winners: Sequence[Config]) -> Grid | None:
    """How each winner did at each shape. None if no winner was tried at a shape that it did not win."""
    winners, cells = winners[: MAX_COLUMNS - 1], []
    for run in family:
        tried = {trial.config: cost for trial, cost in zip(run.result.trials, run.costs, strict=True)}
        row = []
        for config in winners:
            if (cost := tried.get(config)) is not None and run.best and run.best_cost:
                row.append(_relative(cost / run.best_cost, config == run.best.config))
            else:
                row.append(_FAILED if config in tried else _UNTRIED)
        cells.append(row)
    if all(cell.winner or cell is _UNTRIED for row in cells for cell in row):
        return None
    return Grid("", labels, "winner", [f"W{at + 1}" for at in range(len(winners))], cells)


def _relative(ratio: float, winner: bool) -> Cell:
    # The root spreads the shades near the best, where the differences are of interest.
    shade = math.sqrt(min(1.0, math.log(max(ratio, 1.0), _PALEST)))
    return Cell(wording.times(ratio), shade, winner)


def _bins(parameter: Parameter, most: int) -> tuple[list[str], list[int]]:
    values = parameter.values
    size = math.ceil(len(values) / most)
    groups = (values[start : start + size] for start in range(0, len(values), size))
    labels = [group[0] if len(group) == 1 else f"{group[0]} to {group[-1]}" for group in groups]
    return labels, (parameter.codes // size).tolist()
