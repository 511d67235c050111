"""The numbers behind the heat maps."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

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


def config_names(family: Sequence[Run]) -> dict[Config, str]:
    """The winners are W1, W2 and so on, the commonest first. A cover's configs that won nowhere are C1, C2..."""
    winners = Counter(run.best.config for run in family if run.best).most_common()
    names = {config: f"W{at}" for at, (config, _) in enumerate(winners, 1)}
    others = [config for config in _cover_configs(family) if config not in names]
    return {**names, **{config: f"C{at}" for at, config in enumerate(others, 1)}}


def _cover_configs(family: Sequence[Run]) -> list[Config]:
    return list(dict.fromkeys(run.covered[0] for run in family if run.covered and run.covered[0] is not None))


def transfer_grid(family: Sequence[Run], labels: Sequence[str], names: Mapping[Config, str]) -> Grid | None:
    """How each named config did at each shape. None if all that is known is where each one won."""
    cover = _cover_configs(family)
    kept = list(dict.fromkeys([*cover, *names]))[: MAX_COLUMNS - 1]
    configs = [config for config in names if config in kept]
    cells = []
    for run in family:
        ratios = _slowdowns(run, cover)
        row = []
        for config in configs:
            if (ratio := ratios.get(config)) is not None:
                row.append(_relative(ratio, run.best is not None and config == run.best.config))
            else:
                row.append(_FAILED if config in ratios else _UNTRIED)
        cells.append(row)
    if all(cell.winner or cell is _UNTRIED for row in cells for cell in row):
        return None
    return Grid("", labels, "config", [names[config] for config in configs], cells)


def _slowdowns(run: Run, cover: Sequence[Config]) -> dict[Config, float | None]:
    """Each config's time over the best known at this shape, from the search and the cover. None is a failure."""
    costs = {trial.config: cost for trial, cost in zip(run.result.trials, run.costs, strict=True)}
    least = run.best_cost
    covered: dict[Config, float | None] = {}
    if run.covered is not None:
        pick, loss = run.covered
        if pick is None:
            covered = dict.fromkeys(cover)
        elif math.isfinite(loss) and loss >= 0:
            covered = {pick: 1 + loss}
            # The cover times configs that the search did not, and may have found one that beats the winner.
            if least and (cost := costs.get(pick)):
                least = min(least, cost / (1 + loss))
    searched = {config: cost / least if cost is not None and least else None for config, cost in costs.items()}
    return {**searched, **covered}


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
