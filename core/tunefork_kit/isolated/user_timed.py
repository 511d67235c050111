"""Benches for the timer `user`, with which the adapter times each config once, in the caller's process."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tunefork._errors import Unrepeatable, UsageError
from tunefork._model.config import Config
from tunefork._model.result import Findings

from ..arguments.backup import Backup
from ..arguments.packed_call import Arguments
from ..bench import Bench, Build
from ..failure import Failure
from .bench import WorkerBench
from .compiles import Compiles
from .workspace import Workspace

_SMALLEST_US = 1e-9
_NO_METER = "the timer user cannot keep a device busy for a meter: choose another"
_UNCHECKED = "the winner is unchecked: configs were timed on the caller's own arguments, as triton.autotune does it"


class UserTimes:
    """Takes each config's time by `Program.user_timer`, once, on what `fresh_call` gives. A bench has one."""

    def __init__(self, workspace: Workspace, fresh_call: Callable[[], Arguments]) -> None:
        if workspace.program.user_timer is None:
            raise UsageError(f"the timer user is for Triton kernels, and {workspace.problem.name} is not one")
        self._workspace, self._fresh_call, self._timer = workspace, fresh_call, workspace.program.user_timer
        self._times_us: dict[Config, float] = {}

    def sample(self, config: Config, count: int) -> Sequence[float]:
        if config not in self._times_us:
            self._times_us[config] = self._time_us(config)
        return [self._times_us[config]] * count

    def _time_us(self, config: Config) -> float:
        workspace = self._workspace
        args, kwargs = self._fresh_call()
        try:
            with workspace.turns.take(), workspace.randomness.apart():
                time_us = self._timer(workspace.completed(config), args, kwargs)
        except Unrepeatable:
            raise
        except Exception as error:
            raise Failure.of("launch_error", error) from None
        if not math.isfinite(time_us):
            raise Failure("launch_error", f"the timer gave {time_us}")
        return max(time_us, _SMALLEST_US)


class UserTimedBench(WorkerBench):
    """A `WorkerBench` whose times are the adapter's own. `open_bench` makes it for the timer `user`.

    A config is checked in the worker first, so one that crashes never runs in the caller's process.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self._times = UserTimes(workspace, self._launcher.fresh_call)

    def sample(self, config: Config, count: int) -> Sequence[float]:
        return self._times.sample(config, count)

    def sustain(self, config: Config, seconds: float) -> int:
        raise UsageError(_NO_METER)

    def time_peer(self) -> float | None:
        return None


class InPlaceBench(Bench):
    """Times configs on the caller's own arguments, and puts those back as it closes. `user:copies=false` selects it.

    It is for arguments that cannot be copied on the device. It has compile workers, but no arena, timing worker or
    judge, so nothing is checked.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        problem = workspace.problem

        def own_call() -> Arguments:
            return problem.args, problem.kwargs

        self._compiles = Compiles(workspace, own_call, launcher=None)
        self.width = self._compiles.width
        self._times = UserTimes(workspace, own_call)
        if workspace.program.before_in_place is not None:
            with workspace.randomness.apart():
                workspace.program.before_in_place()
        self._backup = Backup()
        workspace.cleanup.callback(self._backup.restore)
        try:
            self._back_up(None)
            self._all_backed_up = True
        except Unrepeatable:
            if workspace.hooked:  # A hook may write anything.
                raise
            self._all_backed_up = False

    def begin(self) -> None:
        self._compiles.begin()

    def effort(self, config: Config) -> float:
        return self._compiles.effort(config)

    def build(self, config: Config, derived: Mapping[str, Any]) -> Build:
        return self._compiles.build(config, derived)

    def check(self, config: Config) -> None:
        """Judges nothing. It is the step before a config first runs, so it backs up what that may write."""
        if not self._all_backed_up:
            writes = self._workspace.program.writes
            self._back_up(writes(self._workspace.completed(config)) if writes else None)

    def sample(self, config: Config, count: int) -> Sequence[float]:
        return self._times.sample(config, count)

    def sustain(self, config: Config, seconds: float) -> int:
        raise UsageError(_NO_METER)

    def findings(self) -> Findings:
        program = self._workspace.program
        notes = (program.note, _UNCHECKED) if program.note else (_UNCHECKED,)
        return Findings(hooked=program.set_up is not None, idle=self._compiles.are_all_empty, notes=notes)

    def end_search(self) -> None:
        self._compiles.stop()

    def confirm(self, config: Config, runs: int) -> None:
        """There are no outputs to hold a further run to."""

    def close(self) -> None:
        with self._workspace.cleanup:
            self._compiles.close()

    def _back_up(self, written: Sequence[Any] | None) -> None:
        """Keep the `written` arguments, or with None all of them, and whatever their addresses lead to."""
        workspace, problem = self._workspace, self._workspace.problem
        hardware = workspace.hardware(problem.device, True)
        with hardware.current():
            hardware.synchronize()
        self._backup.cover(problem.arguments.values() if written is None else written)
        self._backup.cover(workspace.reach.tensors.values())
