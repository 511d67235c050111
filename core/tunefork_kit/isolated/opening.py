"""Picks the bench that suits a problem's timer, and sets it going."""

from __future__ import annotations

from typing import Any

import attrs

from tunefork._model.contracts import Feed
from tunefork._model.hardware import Hardware
from tunefork._model.problem import Problem

from ..bench import Bench
from ..measure.timers import UserTimer, pick_timer
from .bench import WorkerBench
from .ops.bench import OpBench
from .user_timed import InPlaceBench, UserTimedBench
from .workspace import Options, Workspace


def open_bench(problem: Problem, feed: Feed, hardware: type[Hardware], **choices: Any) -> Bench:
    """A bench whose worker is already starting. `choices` are the fields of `Options`."""
    options = Options(**choices)
    spelling, timer = pick_timer(problem.timer, hardware)
    bench: WorkerBench | InPlaceBench
    if isinstance(timer, UserTimer):
        if timer.copies:
            bench = UserTimedBench(Workspace(problem, feed, hardware, timer, options))
        else:
            bench = InPlaceBench(Workspace(problem, feed, hardware, timer, attrs.evolve(options, isolate=False)))
    else:
        workspace = Workspace(problem, feed, hardware, timer, options)
        bench = OpBench(workspace) if workspace.job.watchers else WorkerBench(workspace)
    bench.timer = spelling
    bench.begin()
    return bench
