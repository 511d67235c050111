"""`tunefork.sweep`: many shapes of one kernel, each search starting from those before it."""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from ..._errors import UsageError, log
from ..._model.config import Config
from ..._model.contracts import Handler, KernelSource
from ..._model.kernel import Kernel
from ..._model.result import Result, TuningError
from ..._model.space import space_at
from ..._plugins.registry import lookup
from ..._run.environment import read_store
from ..._run.inputs import outputs_of, refuse_overwriting, shape_files
from ..._run.settings import as_list, whole_number
from ..._run.targets import build_kernel, full_shape
from ..._run.tune import tune
from ..._store.keys import distance, spell
from .cover import best_cover
from .results import Cover, Sweep
from .shapes import Shapes, read_shapes

# Each shape puts this many of its fastest configs forward for a cover, and fewer if that would pass the limit.
_NOMINEES, _MAX_NOMINEES = 3, 64


def sweep(target: str | Kernel | KernelSource, shapes: Shapes, *, cover: int | None = None, **settings: Any) -> Sweep:
    """Tune a target at several shapes. They share compiles, and each search starts from the nearest that are done.

    Args:
        shapes: A list of shapes, text such as "M=16..4096,N=768,1024", or the name of a file of shapes.
        cover: Also pick up to this many configs that serve all the shapes best.
        settings: Those of `tune`. A budget is for each shape, and each handler gets every result.
    """
    if not isinstance(target, str | Kernel | KernelSource):
        raise UsageError("a sweep must make arguments for each shape: give a Kernel, or a target's name")
    count = None if cover is None else whole_number("cover", cover, 1)
    if count and settings.get("objective") not in (None, "time", "time_us"):
        raise UsageError("a cover goes by time: leave out the objective")
    wanted = read_shapes(shapes)
    handlers = [lookup(Handler, each) for each in as_list(settings.pop("handlers", ()))]
    refuse_overwriting(outputs_of(handlers), shape_files(shapes))
    kernel, device = build_kernel(target, settings.get("provider"))
    sizes = read_shapes([full_shape(kernel, shape) for shape in wanted])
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
        return Sweep(results, cover=None if count is None else _cover(kernel, results, count, settings))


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


def _all_rounders(results: Sequence[Result], count: int) -> list[Config]:
    """The best cover by the times that the searches have, which may hold configs that lead nowhere."""
    slowdowns: dict[Config, list[float]] = {}
    for at, result in enumerate(results):
        timed = {trial.config: trial.time_us for trial in result.trials if trial.time_us}
        best_us = min(timed.values(), default=1.0)
        for config, time_us in timed.items():
            slowdowns.setdefault(config, [math.inf] * len(results))[at] = time_us / best_us
    return best_cover(slowdowns, count)


def _cover(kernel: Kernel, results: Sequence[Result], count: int, settings: Mapping[str, Any]) -> Cover:
    """Every shape's fastest configs, which are compiled by now, are measured at every other shape."""
    ranked = [result.ranked for result in results]
    by_rank = (trials[rank].config for rank in range(_NOMINEES) for trials in ranked if rank < len(trials))
    winners = {trials[0].config for trials in ranked if trials}
    fastest = list(dict.fromkeys(by_rank))[: max(_MAX_NOMINEES, len(winners))]
    nominees = list(dict.fromkeys([*fastest, *_all_rounders(results, count)]))
    slowdowns: dict[Config, list[float]] = {config: [] for config in nominees}
    plain_settings = {**settings, "strategy": "exhaustive", "budget": None, "max_trials": None, "store": False}
    for result in results:
        space = space_at(settings.get("space") or kernel.space, result.shape) if result.ranked else ()
        times_us: dict[Config, float] = {}
        if listed := [config for config in nominees if config in space or config == result.default]:
            again = _result(kernel, shape=result.shape, **{**plain_settings, "space": listed})
            times_us = {trial.config: trial.time_us for trial in again.trials if trial.time_us}
        for config in nominees:
            slowdowns[config].append(times_us[config] / min(times_us.values()) if config in times_us else math.inf)
    configs = best_cover(slowdowns, count)
    picks = [min(configs, key=lambda config: slowdowns[config][at]) for at in range(len(results))]
    losses = tuple(slowdowns[pick][at] - 1 for at, pick in enumerate(picks))
    choices = tuple(pick if loss < math.inf else None for pick, loss in zip(picks, losses, strict=True))
    return Cover(configs=tuple(configs), choices=choices, losses=losses)
