"""Benches for the timer `user`, with which the adapter times each config once, in the caller's process."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tunefork._errors import Unrepeatable, UsageError
from tunefork._model.config import Config
from tunefork._model.contracts import Feed
from tunefork._model.hardware import Hardware
from tunefork._model.problem import Problem
from tunefork._model.result import Findings

from ..arguments.backup import Backup
from ..failure import Failure
from ..measure.timers import User, pick_timer
from .bench import WorkerBench

_SMALLEST_US = 1e-9


def open_bench(problem: Problem, feed: Feed, hardware: type[Hardware], **options: Any) -> WorkerBench:
    timer = pick_timer(problem.timer, hardware)[1]
    if not isinstance(timer, User):
        bench = WorkerBench(problem, feed, hardware, **options)
    elif timer.copies:
        bench = UserTimedBench(problem, feed, hardware, **options)
    else:
        bench = InPlaceBench(problem, feed, hardware, **{**options, "isolate": False})
    bench.begin()
    return bench


class UserTimedBench(WorkerBench):
    """A config is checked in the worker first, so one that crashes never runs in the caller's process."""

    def __init__(self, problem: Problem, feed: Feed, hardware: type[Hardware], **options: Any) -> None:
        super().__init__(problem, feed, hardware, **options)
        if self._program.user_timer is None:
            raise UsageError(f"the timer user is for Triton kernels, and {problem.name} is not one")
        self._times_us: dict[Config, float] = {}

    def sample(self, config: Config, count: int) -> Sequence[float]:
        assert self._program.user_timer is not None
        if config not in self._times_us:
            call = self._fresh_call()
            try:
                with self._turns.take(), self._randomness.apart():
                    time_us = self._program.user_timer(self._completed(config), *call)
            except Exception as error:
                raise Failure.of("launch_error", error) from None
            if not math.isfinite(time_us):
                raise Failure("launch_error", f"the timer gave {time_us}")
            self._times_us[config] = max(time_us, _SMALLEST_US)
        return [self._times_us[config]] * count

    def sustain(self, config: Config, seconds: float) -> int:
        raise UsageError("the timer user cannot keep a device busy for a meter: choose another")

    def time_peer(self) -> float | None:
        return None


class InPlaceBench(UserTimedBench):
    """For arguments that cannot be copied on the device. Only the compiles are isolated, and nothing is checked."""

    def __init__(self, problem: Problem, feed: Feed, hardware: type[Hardware], **options: Any) -> None:
        super().__init__(problem, feed, hardware, **options)
        self._backup = Backup()
        self._cleanup.callback(self._backup.restore)
        try:
            self._protect(None)
            self._all_protected = True
        except Unrepeatable:
            if self._hooked:  # A hook may write anything.
                raise
            self._all_protected = False

    def start(self) -> None:
        pass

    def check(self, config: Config) -> None:
        if not self._all_protected:
            self._protect(self._program.writes(self._completed(config)) if self._program.writes else None)

    def _protect(self, written: Sequence[Any] | None) -> None:
        hardware = self._hardware(self._problem.device, True)
        with hardware.current():
            hardware.synchronize()
        self._backup.cover([*self._problem.arguments.values()] if written is None else written)
        self._backup.cover(self._reach.tensors.values())

    def _show_failed_builds(self) -> None:
        pass

    def findings(self) -> Findings:
        note = "the winner is unchecked: configs were timed on the caller's own arguments, as triton.autotune does it"
        return Findings(hooked=self._program.set_up is not None, notes=(*filter(None, [self._program.note]), note))

    def _fresh_call(self) -> tuple[Any, Any]:
        return self._problem.args, self._problem.kwargs
