"""Which parameters matter: how much worse the costs are predicted when one parameter is hidden.

A search does not try values evenly, so the mean cost at each value would credit a parameter with the effects of those
that it was tried beside. A model of all of them at once does not. It is kernel ridge regression, which takes in
interactions and whose leave-one-out errors have a closed form.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from .. import wording
from ..runs import Run

MIN_CONFIGS = 12
# Each fit is cubic in this number.
MAX_CONFIGS = 400
# A model that predicts less than this share of the variance ranks nothing.
MIN_EXPLAINED = 0.3
UNSET = "(unset)"

Floats = NDArray[np.float64]


@attrs.frozen(eq=False)
class Parameter:
    """A tunable that took several values in a run, and the value that each trial had."""

    name: str
    values: Sequence[str]
    """In order."""
    codes: NDArray[np.intp]
    """Each trial's place among the values."""
    numeric: bool


@attrs.frozen
class Influence:
    """How much each parameter of a run mattered, and how far that can be trusted."""

    shares: Mapping[str, float]
    """They add up to 1, largest first. Empty if the data cannot tell."""
    configs: int
    explained: float | None = None
    """The share of the variance that the model predicts for configs that it has not seen."""


def varied(run: Run) -> list[Parameter]:
    """The parameters that took more than one value."""
    found = []
    for name in run.parameters:
        given: list[Any] = [trial.config.get(name, UNSET) for trial in run.result.trials]
        keys = list(map(wording.order, given))
        named = dict(zip(keys, given, strict=True))
        places = {key: at for at, key in enumerate(sorted(named))}
        if len(places) > 1:
            values = [wording.text(named[key], 60) for key in places]
            numeric = sum(kind != 0 for kind, _ in places) <= 1 < len(places) - 1
            found.append(Parameter(name, values, np.array([places[key] for key in keys]), numeric))
    return found


def influence(parameters: Sequence[Parameter], costs: Sequence[float | None]) -> Influence:
    rows = np.array([at for at, cost in enumerate(costs) if cost is not None], dtype=np.intp)
    if len(rows) > MAX_CONFIGS:
        rows = np.random.default_rng(0).choice(rows, MAX_CONFIGS, replace=False)
    target = np.array([costs[at] for at in rows], dtype=float)
    parameters = [each for each in parameters if len(set(each.codes[rows])) > 1]
    if len(rows) < MIN_CONFIGS or not parameters or target.min() == target.max():
        return Influence({}, len(rows))
    target = np.log(target) if target.min() > 0 else target / np.abs(target).max()
    target = (target - target.mean()) / (target.std() or 1)
    gaps = [_gaps(each, rows) for each in parameters]
    total = np.sum(gaps, axis=0)
    settings = [(decay / len(gaps), ridge) for decay in (0.5, 2.0) for ridge in (0.003, 0.1)]
    error, decay, ridge = min((_error(total * decay, ridge, target), decay, ridge) for decay, ridge in settings)
    rises = [max(0.0, _error((total - gap) * decay, ridge, target) - error) for gap in gaps]
    if 1 - error < MIN_EXPLAINED or not any(rises):
        return Influence({}, len(rows), max(0.0, 1 - error))
    ranked = sorted(zip(parameters, rises, strict=True), key=lambda pair: -pair[1])
    return Influence({each.name: rise / sum(rises) for each, rise in ranked}, len(rows), 1 - error)


def _gaps(parameter: Parameter, rows: NDArray[np.intp]) -> Floats:
    """How far apart each two configs are in one parameter, with a mean of 1."""
    codes = parameter.codes[rows]
    steps = np.abs(codes[:, None] - codes[None, :])
    gaps: Floats = (steps if parameter.numeric else steps > 0).astype(float)
    return gaps / float(gaps.mean())


def _error(distances: Floats, ridge: float, target: Floats) -> float:
    """The mean squared error of predicting each config from all the others."""
    inverse = np.linalg.inv(np.exp(-distances) + ridge * np.eye(len(target)))
    return float(np.mean((inverse @ target / np.diag(inverse)) ** 2))
