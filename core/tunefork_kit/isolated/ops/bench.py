"""The bench of a Python function on a device that runs compiled kernels."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

import attrs

from tunefork._model.config import Config
from tunefork._model.result import Findings

from ...bench import Build
from ...failure import Failure
from ...processes.device_lock import DeviceLock
from ...resolve import resolve
from ...watcher import LaunchWatcher
from ..bench import WorkerBench
from ..workspace import Workspace
from .builds import OpBuilds
from .naming import names_a_kernel
from .runner import OpRunner

# The scout takes a device context and the op's temporaries. It starts only if this much is free beyond twice the arena.
_SPARE_BYTES = 4 << 30
# The pool counts as full with this many more compiles than it has workers.
_QUEUED = 2


class OpBench(WorkerBench):
    """A `WorkerBench` that takes the fast path once its function turns out to launch kernels.

    That is at the first config if the function's code names one, and else after the first run that launches one.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace, service=f"{OpRunner.__module__}:OpRunner")
        self._watchers: list[LaunchWatcher] = [
            resolve(path)(workspace.problem.device) for path in workspace.job.watchers
        ]
        self._builds: OpBuilds | None = None
        self._is_op = self._has_considered = False
        self._breaks_down = True
        self._obstacle: str | None = None
        self._by_kernel: dict[Config, Mapping[str, float]] = {}

    def build(self, config: Config, derived: Mapping[str, object]) -> Build:
        plain = super().build(config, derived)
        if not self._has_considered:
            self._has_considered = True
            if names_a_kernel(self._workspace.problem.fn, self._is_kernel):
                self._start_scouting()
        if self._builds is None:
            return plain
        build = self._builds.build(config)
        self._follow(self._builds)
        return build

    def further_build(self, config: Config) -> Build | None:
        if self._builds is None:
            return None
        build = self._builds.further_build(config)
        self._follow(self._builds)
        return build

    def prepares(self, configs: Sequence[Config]) -> bool:
        """Timing comes before further dry runs while the pool is full, and on a budget whenever it can."""
        if (builds := self._builds) is None:
            return False
        has_budget = self._workspace.feed.time_left_s is not None
        return builds.compiling >= self.width + _QUEUED or (has_budget and builds.has_finished_builds)

    def start(self) -> None:
        if self._builds is not None and self._workspace.problem.reference is not None:  # That uses up a worker.
            self._launcher.worker.begin_spare()
            self._workspace.cleanup.callback(self._launcher.worker.drop_spare)
        super().start()
        if self._is_op:
            self._launcher.warm_up()

    def check(self, config: Config) -> None:
        try:
            super().check(config)
        except Failure:
            self._look_for_launches()
            raise
        self._look_for_launches()

    def sample(self, config: Config, count: int) -> Sequence[float]:
        if self._is_op and self._breaks_down and config not in self._by_kernel:
            self._by_kernel[config] = self._break_down(config)
        return super().sample(config, count)

    def metrics(self, config: Config) -> Mapping[str, float]:
        return {**super().metrics(config), **self._by_kernel.get(config, {})}

    def findings(self) -> Findings:
        found = super().findings()
        obstacle = self._obstacle if self._builds is None else self._builds.obstacle
        if obstacle is None or not self._is_op:
            return found
        return attrs.evolve(found, notes=(*found.notes, f"its kernels were compiled one at a time, as {obstacle}"))

    def end_search(self) -> None:
        if self._builds is not None:
            self._builds.stop()
        super().end_search()

    def close(self) -> None:
        try:
            if self._builds is not None:
                self._builds.stop()
        finally:
            super().close()

    def _break_down(self, config: Config) -> Mapping[str, float]:
        """Each kernel's figures. To wait after every launch is not as the op is written, so a failure is not its fault.

        It may be recording a graph, or have kernels on two streams that wait for each other.
        """
        launcher = self._launcher
        launcher.load(config)
        with self._workspace.turns.take(), launcher.impatient():
            try:
                figures: Mapping[str, float] = launcher.run_by("break_down", config)
            except Failure:
                figures, self._breaks_down = {}, False
                launcher.worker.close(0)
                self._workspace.arena.copies.overrun()
        return figures

    def _is_kernel(self, value: object) -> bool:
        return any(watcher.is_kernel(value) for watcher in self._watchers)

    def _look_for_launches(self) -> None:
        worker = self._launcher.worker
        with contextlib.suppress(Failure):
            if not self._is_op and worker.has_runner and worker.call("has_launched", timeout_s=None, watch=None):
                self._become_op()
                self._start_scouting()
                if self._builds is not None:
                    self._builds.hear_of_launch()
                    self._follow(self._builds)

    def _start_scouting(self) -> None:
        workspace = self._workspace
        # With one worker, or one config, there is nothing to overlap.
        if self._builds is not None or workspace.options.compilers < 2 or workspace.problem.space.size < 2:
            return
        with workspace.arena.current() as hardware:
            if hardware.free_bytes() < 2 * workspace.job.layout.size + _SPARE_BYTES:
                self._obstacle = "the device has no room for dry runs"
                return
        # The clock counts Python's own time too, in which duplicates may differ.
        merges = workspace.problem.purpose == "tune" and not (self.timer or "").startswith("clock")
        self._builds = OpBuilds(workspace, self._launcher.mark_dirty, merges)
        self._builds.begin([watcher.runtime for watcher in self._watchers])
        self._load_comparison_kernels()  # The workers take a second or more to import torch.
        self._follow(self._builds)

    def _follow(self, builds: OpBuilds) -> None:
        """Bring the width and the turns in line with what the dry runs have found."""
        if builds.has_seen_launch:
            self._become_op()
        self.width = self._workspace.options.compilers if self._is_op and builds.is_scouting else 1

    def _become_op(self) -> None:
        if not self._is_op:
            self._is_op, workspace = True, self._workspace
            self._launcher.worker.tell("become_op")
            workspace.turns = DeviceLock(workspace.options.shared_as, 2 * workspace.problem.timeout_s)
