"""Finds each config's launches by dry runs in the scout, and compiles them in a pool."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any

import attrs

from tunefork._errors import TuneforkError, first_line
from tunefork._model.config import Config
from tunefork._model.program import Binary
from tunefork._system.slices import slices

from ...bench import Build, finished_build
from ...failure import Failure
from ...processes.pool import CompilePool
from ...processes.worker import Worker
from ..compiles import COMPILER_NICENESS
from ..timing_worker import TimingWorker, environment_for_copies
from ..workspace import Workspace
from .runner import DryRun, DryRunner, LaunchCompiler, Missing

# An op that branches on its kernels' outputs needs a dry run for each branch.
_MAX_DRY_RUNS = 8
# Scouting ends after so many scouts have died, or so many configs without any launch at all.
_MAX_LOST, _MAX_WITHOUT_LAUNCH = 2, 4
# Once a dry run has done the imports, another may take this long, and so many times as long as the slowest so far.
_DRY_RUN_S, _TIMES_THE_SLOWEST = 10.0, 5


@attrs.define
class _Progress:
    """How far one config's build has come."""

    position: int
    dry_runs: int = 0
    latest: DryRun | None = None
    """The dry run whose compiles are under way."""
    keys: set[str] = attrs.Factory(set)
    """The launches that were compiled for it."""
    build: Build | None = None
    """Its latest step, until that has been followed up."""
    has_news: bool = False
    """Whether the latest dry run has added to those."""


class OpBuilds:
    """The builds of one op. A failed dry run blames no config: the timing worker then compiles for itself.

    `before_run` is called before each dry run, which may write to the arena.
    """

    def __init__(self, workspace: Workspace, before_run: Callable[[], object], merges: bool) -> None:
        self._workspace, self._before_run, self._merges = workspace, before_run, merges
        problem = workspace.problem
        self._scout = TimingWorker(
            workspace.hardware,
            problem.device,
            workspace.job,
            workspace.packed_call,
            eager=False,
            confined=True,
            service=f"{DryRunner.__module__}:DryRunner",
        )
        self._pools: dict[str, CompilePool] = {}
        self._compiles: dict[str, Future[tuple[Binary, float]]] = {}
        self._launchers: dict[str, Future[Any]] = {}
        """By the kernel's name: the building of what a launch needs beside its binary."""
        self._progress: dict[Config, _Progress] = {}
        self._first_with: dict[str, int] = {}
        """By a build's digest, the position of the config that is timed for all that have it."""
        self._others: dict[Config, int] = {}
        """A number for each set of values that no launch got. Their text might not tell them apart."""
        self._lost, self._slowest_s = 0, 0.0
        self.has_seen_launch = False
        self.is_scouting = True
        self.obstacle: str | None = None
        """Why scouting has ended for good."""

    def begin(self, runtimes: Collection[str]) -> None:
        """Start the scout and one compile worker, without waiting for them."""
        self._scout.tell("become_op")
        self._scout.share(self._workspace.arena)
        self._scout.begin()
        for runtime in runtimes:
            self._pool(runtime).submit(method="start", patient=True)

    @property
    def compiling(self) -> int:
        return sum(not each.done() for each in self._compiles.values())

    @property
    def has_finished_builds(self) -> bool:
        """Whether a config is waiting for its next step, or for its check."""
        steps = (each.build for each in self._progress.values())
        return any(step is not None and step.done() and not step.exception() for step in steps)

    def hear_of_launch(self) -> None:
        """A real run has launched a kernel, though the first configs may not have."""
        self.has_seen_launch, self.is_scouting = True, self.obstacle is None

    def build(self, config: Config) -> Build:
        if not self.has_seen_launch and len(self._progress) >= _MAX_WITHOUT_LAUNCH:
            self._end_scouting()
        self._progress[config] = progress = _Progress(len(self._progress))
        progress.build = self._step(config, progress)
        return progress.build

    def further_build(self, config: Config) -> Build | None:
        """What follows once a dry run's launches are compiled: another that gets further, or the config's digest."""
        if (progress := self._progress.get(config)) is None:
            return None
        latest, progress.latest, progress.build = progress.latest, None, None
        if latest is not None and latest.has_ended:
            progress.build = finished_build(self._binary(config, latest, progress.position), self._seconds(progress))
        elif latest is not None and latest.left_out and progress.dry_runs < _MAX_DRY_RUNS:
            may_get_further = progress.has_news or progress.dry_runs == 1
            progress.build = self._step(config, progress) if may_get_further else None
        return progress.build

    def stop(self) -> None:
        self._end_scouting()
        for pool in self._pools.values():
            pool.stop()

    def _step(self, config: Config, progress: _Progress) -> Build:
        """Make a dry run, and start its compiles. The first leaves out every launch, and so needs no binary."""
        latest = progress.latest = self._dry_run(config, is_live=progress.dry_runs > 0)
        progress.dry_runs += 1
        missing = latest.missing if latest else {}
        progress.has_news = not missing.keys() <= progress.keys
        progress.keys.update(missing)
        awaited: list[Future[Any]] = []
        for key, each in missing.items():
            awaited += self._compile(key, each, is_first=not progress.position)

        def outcome() -> tuple[None, float | None]:
            for key, each in missing.items():
                # The op may handle a compiler's error, so only its real run can tell. It cannot handle these.
                error = self._compiles[key].exception()
                if each.is_needed and isinstance(error, Failure) and error.status in ("timeout", "crash"):
                    raise Failure(error.status, f"{error.message} (kernel {each.name})")
            return None, self._seconds(progress)

        return _after(awaited, outcome)

    def _dry_run(self, config: Config, is_live: bool) -> DryRun | None:
        workspace = self._workspace
        if not self.is_scouting or (self._slowest_s and workspace.feed.time_left_s == 0):
            return None
        timeout_s = workspace.problem.timeout_s
        if self._slowest_s:
            timeout_s = min(timeout_s, _DRY_RUN_S + _TIMES_THE_SLOWEST * self._slowest_s)
        try:
            self._scout.ready()
            with workspace.turns.take(), contextlib.ExitStack() as stack:
                self._before_run()
                workspace.arena.copies.restore()
                workspace.arena.synchronize()
                # This mends the guards. The config's real run is blamed for its own stray writes.
                stack.callback(workspace.arena.copies.overrun)
                started = slices.clock()
                launch = workspace.launches[config]
                found: DryRun = self._scout.call("dry_run", launch, is_live, timeout_s=timeout_s, watch=None)
        except (Failure, TuneforkError) as error:
            self._lost += 1
            if self._lost >= _MAX_LOST or not isinstance(error, Failure):
                self.obstacle = f"its dry runs failed: {first_line(str(error))}"
                self._end_scouting()
            return None
        self._slowest_s = max(self._slowest_s, slices.clock() - started)
        self.has_seen_launch |= bool(found.launches)
        return found

    def _compile(self, key: str, missing: Missing, is_first: bool) -> list[Future[Any]]:
        pool, workspace = self._pool(missing.runtime), self._workspace
        if key not in self._compiles:
            is_patient = is_first or not workspace.options.cut or workspace.problem.space.explicit
            urgency = math.inf if is_first else 0.0
            self._compiles[key] = pool.submit(missing.launch, urgency=urgency, patient=is_patient, kind=missing.name)
        if missing.name not in self._launchers:
            self._launchers[missing.name] = pool.submit(
                missing.launch, urgency=math.inf, patient=True, method="anticipate"
            )
        return [self._compiles[key], self._launchers[missing.name]]

    def _binary(self, config: Config, dry_run: DryRun, position: int) -> Binary | None:
        """Something to tell duplicates by: the launches, and each tunable that may have gone elsewhere than into those.

        What else an op does is not seen, so a config is never given the verdict of a later one: the earliest of
        duplicates is the one that may win, and it must itself have been checked.
        """
        compiled = {key: self._compiles[key] for key in dry_run.missing}
        if not (self._merges and dry_run.launches) or any(future.exception() for future in compiled.values()):
            return None
        binaries = {**dry_run.binaries, **{key: future.result()[0].digest for key, future in compiled.items()}}
        launches = [(binaries[key], arguments) for key, arguments in dry_run.order]
        others = Config({name: value for name, value in config.items() if name not in dry_run.passed})
        digest = hashlib.sha256(repr([launches, self._others.setdefault(others, position)]).encode()).hexdigest()
        return Binary(digest=digest) if self._first_with.setdefault(digest, position) <= position else None

    def _seconds(self, progress: _Progress) -> float | None:
        compiles = (self._compiles[key] for key in progress.keys)
        return sum(each.result()[1] for each in compiles if each.done() and not each.exception()) or None

    def _pool(self, runtime: str) -> CompilePool:
        if runtime not in self._pools:
            workspace = self._workspace
            start = functools.partial(
                Worker,
                f"{LaunchCompiler.__module__}:LaunchCompiler",
                runtime,
                workspace.problem.device,
                environment_for_copies(),
                preload=(LaunchCompiler.__module__, f"{runtime}.preload"),
                niceness=COMPILER_NICENESS,
            )
            pool = self._pools[runtime] = CompilePool(start, workspace.options.compilers, workspace.problem.timeout_s)
            workspace.cleanup.callback(pool.close)
        return self._pools[runtime]

    def _end_scouting(self) -> None:
        self.is_scouting = False
        self._scout.close(0)


def _after(futures: Collection[Future[Any]], outcome: Callable[[], tuple[None, float | None]]) -> Build:
    """A build that ends as `outcome` does, once all the futures are done."""
    build: Build = Future()
    lock = threading.Lock()

    def end_if_last(_: object = None) -> None:
        with lock:
            if not build.done() and all(future.done() for future in futures):
                try:
                    build.set_result(outcome())
                except Failure as failure:
                    build.set_exception(failure)

    for future in futures:
        future.add_done_callback(end_if_last)
    end_if_last()
    return build
