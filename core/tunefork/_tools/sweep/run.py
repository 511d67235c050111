"""`tunefork.sweep`: many shapes of one kernel, each search starting from those before it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs

from ..._errors import UsageError, log
from ..._model.config import Config
from ..._model.contracts import Handler, KernelSource
from ..._model.device import Device
from ..._model.kernel import Kernel
from ..._model.result import UNSAFE, Result, TuningError
from ..._plugins.registry import lookup
from ..._run.environment import read_store
from ..._run.inputs import outputs_of
from ..._run.plan import Plan
from ..._run.settings import Settings, as_list, read_depends, read_pruner
from ..._run.targets import build_kernel
from ..._run.tune import plan_at_shape, tune
from ..._spelling import whole_number
from ..._store.keys import distance, spell
from ..._store.rules.traits import function_name, size_in, traits_of, traits_that_give
from ..._system.files import refuse_overwriting
from .cover import best_cover
from .files import Row, shape_files
from .results import Cover, Sweep
from .rule import Measured, RuleMaker, steps_of, times_between
from .shapes import Shapes, Workload, read_rows, read_workload, rows_of_function

# Each shape puts this many of its fastest configs forward for a cover, and fewer if that would pass the limit.
_NOMINEES, _MAX_NOMINEES = 8, 64
# More shapes than this leave no gaps that a cover need care about.
_DENSE = 256

_PlanAt = Callable[[Mapping[str, int]], Plan]
_Shares = tuple[float, ...] | None


def sweep(
    target: str | Kernel | KernelSource,
    shapes: Shapes,
    *,
    cover: int | None = None,
    weights: Iterable[float] | None = None,
    **settings: Any,
) -> Sweep:
    """Tune a target at several shapes. They share compiles, and each search starts from the nearest that are done.

    Args:
        shapes: A list of shapes, text such as "M=16..4096,N=768,1024", or the name of a file of shapes or of a
            profile. Beside its sizes, a shape may have a `weight`, or its number of `calls`.
        cover: Also pick up to this many configs that serve all the shapes best, and store their dispatch rule.
        weights: For each shape, its share of the cover's mean loss.
        settings: Those of `tune`. A budget is for each shape, and each handler gets every result.
    """
    if not isinstance(target, str | Kernel | KernelSource):
        raise UsageError("a sweep must make arguments for each shape: give a Kernel, or a target's name")
    count = None if cover is None else whole_number("cover", cover, 1)
    if count and settings.get("objective") not in (None, "time", "time_us"):
        raise UsageError("a cover goes by time: leave out the objective")
    if weights is not None and not count:
        raise UsageError("weights are for a cover: give cover= too")
    rows = read_rows(shapes)
    handlers = [lookup(Handler, each) for each in as_list(settings.pop("handlers", ()))]
    refuse_overwriting(outputs_of(handlers), shape_files(shapes))
    kernel, device = build_kernel(target, settings.get("provider"))
    plan_at = functools.partial(_plan, kernel, device, settings)
    if any(row.function is not None for row in rows):
        rows = _from_profile(rows, kernel, plan_at)
    workload = read_workload(rows, kernel, weights)
    sizes = workload.shapes
    with contextlib.ExitStack() as stack:
        if read_store(settings.get("store")) is None:  # The searches still learn from each other.
            settings["store"] = stack.enter_context(tempfile.TemporaryDirectory(prefix="tunefork-sweep-"))
        done, refusals = {}, []
        for at in _outwards(sizes):
            try:
                done[at] = _result(kernel, shape=sizes[at], handlers=handlers, **settings)
            except UsageError as error:  # Its space may be empty, or its arguments too large.
                refusals.append(error)
                note, where = f"{spell(sizes[at])} was not tuned: {error}", kernel.device or device
                done[at] = Result(name=kernel.name or "", device=where, shape=sizes[at], stopped="error", notes=(note,))
        results = tuple(done[at] for at in range(len(sizes)))
        if not any(result.ranked for result in results):
            raise refusals[0] if refusals else TuningError(results[0])
        for result in results:
            if result.stopped == "error" and not result.trials:
                log.warning("%s", *result.notes)
        if count is None:
            return Sweep(results)
        return Sweep(results, cover=_cover(kernel, results, count, _shares(workload, results), plan_at, settings))


def _plan(kernel: Kernel, device: Device, settings: Mapping[str, Any], shape: Mapping[str, int]) -> Plan:
    """The call that `tune` makes at a shape, to look at its arguments and to ask its heuristics."""
    given = {name: settings.get(name) for name in ("space", "default", "op")}
    given["prune_configs_by"] = read_pruner(settings.get("prune_configs_by"))
    given["depends"] = read_depends(settings.get("depends"))
    own: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    of_search = Settings(**{name: settings[name] for name in attrs.fields_dict(Settings) if name in settings})
    dtype, kwargs = settings.get("dtype"), settings.get("kwargs") or {}
    return plan_at_shape(attrs.evolve(kernel, **own), device, of_search, shape, dtype, kwargs)


def _from_profile(rows: Sequence[Row], kernel: Kernel, plan_at: _PlanAt) -> list[Row]:
    """A profile has a call's arguments. To see where each size shows in them, the kernel makes some with it doubled."""
    problem = plan_at(kernel.shape).as_given
    function, usual = function_name(problem), traits_of(problem.arguments)

    @functools.cache
    def showing(name: str) -> Mapping[str, int]:
        size = kernel.shape[name]
        doubled = traits_of(plan_at({**kernel.shape, name: 2 * size}).as_given.arguments)
        return traits_that_give([size, 2 * size], [usual, doubled])

    def sizes_in(row: Row) -> dict[str, int]:
        sizes = {}
        for name in kernel.shape:
            size = row.cells[name] if name in row.cells else size_in(row.cells, showing(name))
            if size is None:
                raise UsageError(f"the arguments of {function} do not show the size {name}: write a table of shapes")
            sizes[name] = size
        return sizes

    return rows_of_function(rows, function, sizes_in)


def _result(kernel: Kernel, **settings: Any) -> Result:
    try:
        return tune(kernel, **settings)
    except TuningError as error:
        return error.result


def _outwards(shapes: Sequence[Mapping[str, int]]) -> list[int]:
    """The order in which to tune: the middle size first, then always the shape nearest to one that is done."""
    by_size = sorted(range(len(shapes)), key=lambda at: math.prod(shapes[at].values()))
    order, gaps = [by_size[len(shapes) // 2]], dict.fromkeys(by_size, math.inf)
    while True:
        del gaps[order[-1]]
        if not gaps:
            return order
        gaps = {at: min(gap, distance(shapes[at], shapes[order[-1]])) for at, gap in gaps.items()}
        order.append(min(gaps, key=gaps.__getitem__))


def _shares(workload: Workload, results: Sequence[Result]) -> _Shares:
    """Each shape's share of the mean loss. By calls it is its share of the time, so the total time is what counts."""
    weights = workload.weights
    if weights is None:
        return None
    if workload.are_calls:
        times_us = [(result.best.time_us or 0) if result.ranked else 0 for result in results]
        weights = [calls * time_us for calls, time_us in zip(weights, times_us, strict=True)]
    total = sum(weights)
    return tuple(weight / total for weight in weights) if total else None


def _nominees(results: Sequence[Result], count: int, shares: _Shares) -> list[Config]:
    """Every shape's fastest configs, which are compiled by now, and the all-rounders."""
    ranked = [result.ranked for result in results]
    by_rank = (trials[rank].config for rank in range(_NOMINEES) for trials in ranked if rank < len(trials))
    winners = {trials[0].config for trials in ranked if trials}
    fastest = list(dict.fromkeys(by_rank))[: max(_MAX_NOMINEES, len(winners))]
    return list(dict.fromkeys([*fastest, *_all_rounders(results, count, shares)]))


def _all_rounders(results: Sequence[Result], count: int, shares: _Shares) -> list[Config]:
    """The best cover by the times that the searches have, which may hold configs that lead nowhere."""
    columns = [{trial.config: trial.time_us for trial in result.trials if trial.time_us} for result in results]
    return best_cover(_slowdowns(columns, dict.fromkeys(itertools.chain(*columns))), count, shares)


def _allowed(plan: Plan, nominees: Sequence[Config], maker: RuleMaker) -> list[Config]:
    """The nominees that the space has for one shape's call, which the rule's maker gets to see."""
    allowed = [config for config in nominees if config in plan.problem.space or config == plan.problem.default]
    maker.learn(plan, allowed)
    return allowed


def _measure(kernel: Kernel, result: Result, allowed: Sequence[Config], settings: Mapping[str, Any]) -> Measured:
    """Time nominees at one shape. One that its search found faulty stays so, even if fewer voters would let it pass."""
    faulty = _faulty(result)
    listed = [config for config in allowed if config not in faulty]
    if not listed:
        return Measured(result.shape, {}, faulty)
    plainly = {**settings, "strategy": "exhaustive", "budget": None, "max_trials": None, "store": False}
    unpruned = attrs.evolve(kernel, prune_configs_by=None)
    again = _result(unpruned, shape=result.shape, **{**plainly, "space": listed, "prune_configs_by": None})
    times_us = {trial.config: trial.time_us for trial in again.trials if trial.time_us and trial.config not in faulty}
    return Measured(result.shape, times_us, faulty | _faulty(again))


def _faulty(result: Result) -> frozenset[Config]:
    return frozenset(trial.config for trial in result.trials if trial.status in UNSAFE)


def _estimate(plan: Plan, config: Config, shape: Mapping[str, int]) -> float | None:
    return plan.advice.estimate(config, attrs.evolve(plan.problem, shape=shape))


def _cover(
    kernel: Kernel,
    results: Sequence[Result],
    count: int,
    shares: _Shares,
    plan_at: _PlanAt,
    settings: Mapping[str, Any],
) -> Cover:
    """Measure the nominees at every shape, pick the best few, and store their rule."""
    nominees, maker = _nominees(results, count, shares), RuleMaker()
    measured = []
    for result in results:
        allowed = _allowed(plan_at(result.shape), nominees, maker) if result.ranked else []
        measured.append(_measure(kernel, result, allowed, settings))
    plan = plan_at(next(result.shape for result in results if result.ranked))
    estimate = functools.partial(_estimate, plan)

    columns = [each.times_us for each in measured]
    if shares is None and len(measured) <= _DENSE:  # With no word on which sizes will come, those between count too.
        columns += times_between(measured, nominees, estimate)
    slowdowns = _slowdowns(columns, nominees)
    configs = best_cover(slowdowns, count, shares)
    picks = [min(configs, key=lambda config: slowdowns[config][at]) for at in range(len(measured))]
    losses = tuple(slowdowns[pick][at] - 1 for at, pick in enumerate(picks))
    choices = tuple(pick if loss < math.inf else None for pick, loss in zip(picks, losses, strict=True))

    steps = steps_of(measured, configs, estimate)
    if tied := next((result.tied for result in results if result.tied), ()):
        log.warning("no rule is stored, as the configs disagree on %s: give reference=", ", ".join(tied))
    else:
        maker.keep(plan, steps, measured)
    rule = tuple((step.sizes, next(iter(step.configs), None)) for step in steps)
    return Cover(configs=tuple(configs), choices=choices, losses=losses, weights=shares, rule=rule)


def _slowdowns(columns: Sequence[Mapping[Config, float]], configs: Iterable[Config]) -> dict[Config, list[float]]:
    """Each config's time in each column, over the best there. It is infinite where the config has none."""
    bests_us = [min(times_us.values(), default=1.0) for times_us in columns]
    pairs = list(zip(columns, bests_us, strict=True))
    return {config: [times_us.get(config, math.inf) / best_us for times_us, best_us in pairs] for config in configs}
