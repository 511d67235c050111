"""Turns each config into a launch, and gets its binary: from the timing worker if that has it, or else from a pool."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

import attrs

from tunefork._errors import Unrepeatable
from tunefork._model.config import Config
from tunefork._model.program import Binary, Launch
from tunefork._system.slices import slices

from ..arguments.arena import NoMemory
from ..arguments.packed_call import Arguments
from ..arguments.reach import marked
from ..bench import Build, finished_build
from ..failure import Failure
from ..processes.pool import CompilePool
from ..processes.worker import Worker
from .backlog import backlog
from .in_worker import COMPILER, launch_on
from .launcher import Launcher
from .workspace import Workspace

# Compiles yield the CPU to the timing worker and to this process.
COMPILER_NICENESS = 5


class Compiles:
    """The builds of one run. A bench makes it, and calls `begin` once the timing worker is starting.

    `fresh_call` gives the arguments that `Program.set_up` may change. `launcher` is None for a bench that runs nothing
    in a worker. A program with no compile step has no pool, and its builds are finished at once.
    """

    def __init__(self, workspace: Workspace, fresh_call: Callable[[], Arguments], launcher: Launcher | None) -> None:
        self._workspace, self._fresh_call, self._launcher = workspace, fresh_call, launcher
        problem, options = workspace.problem, workspace.options
        # A budget must not go on waiting behind other kernels' compiles.
        self._unhurried = workspace.feed.time_left_s is None
        self._cut = options.cut and not problem.space.explicit
        self._pool: CompilePool | None = None
        if workspace.program.compiled and not workspace.obstacle:
            # A compile worker would only lose time by importing the timer's plugin.
            job = attrs.evolve(workspace.job, timer=None)
            preload = job.preload(workspace.hardware)
            start = functools.partial(
                Worker, COMPILER, problem.device, job, preload=preload, niceness=COMPILER_NICENESS
            )
            self._pool = CompilePool(start, options.compilers, problem.timeout_s)
        self._builds: dict[Config, Build] = {}
        self._empty: set[bool] = set()
        """Whether a launch's grid is empty, for the launches so far."""
        self._anticipated: dict[tuple[type, ...], Future[Any]] = {}
        """The calls of `Runtime.anticipate`, by the types of the launch's arguments."""
        self._acquainted = False
        """Whether the timing worker has run this function before, and so may hold its binaries."""
        self._recalling = False
        """Whether the timing worker is asked for each binary before the pool is."""
        self._has_missed = False
        """Whether the pool has had to compile one."""
        self._upcoming: Sequence[Config] = ()
        self._prepared: dict[Config, tuple[Launch, bytes]] = {}
        """By the config with its derived arguments."""
        self._retries: dict[Config, Callable[[], Build]] = {}
        """The next step of each config whose build is a wait for one of the backlog's compiles."""

    @property
    def has_pool(self) -> bool:
        return self._pool is not None

    @property
    def are_all_empty(self) -> bool:
        """Whether no launch so far has any work to do."""
        return self._empty == {True}

    @property
    def width(self) -> int:
        """How many configs can compile at once."""
        return self._workspace.options.compilers if self.has_pool else 1

    def begin(self) -> None:
        """Start the program's warm-up, unless an earlier run has done that work."""
        self._acquainted = self.has_pool and self._launcher is not None and self._launcher.worker.acquainted()
        warm_up = self._workspace.program.warm_up
        if warm_up is not None and not self._acquainted:
            warming = threading.Thread(target=warm_up, name="tunefork-warm-up", daemon=True)
            warming.start()
            self._workspace.cleanup.callback(warming.join)
            # The first launch waits for the warm-up, and the workers can be forked meanwhile.
            if self._pool is not None and not backlog().knows(self._workspace.job.fn):
                self._pool.start(self._workspace.problem.space.size)

    def effort(self, config: Config) -> float:
        """The program's guess at a compile's time. It is 0 where the strategy's order is to hold."""
        guess = self._workspace.program.effort
        if guess is None or not self.has_pool or not self._unhurried or self._acquainted:
            return 0.0
        return guess(config)

    def build(self, config: Config, derived: Mapping[str, Any]) -> Build:
        first = not self._builds
        if first:
            self._prepare_to_recall()
        self._builds[config] = finished_build()
        if slices.in_helper:
            self._lower_aside(Config({**config, **derived}))
        try:
            completed = Config({**config, **derived})
            made = self._prepared.pop(completed, None) or self._make_launch(completed)
            launch, self._workspace.launches[config] = made
        except (NoMemory, Unrepeatable):
            raise
        except Exception as error:
            failure = Failure.of("launch_error", error)
            self._builds[config] = Future()
            self._builds[config].set_exception(failure)
            raise failure from None
        self._empty.add(launch.grid is not None and 0 in launch.grid)
        if self._pool is not None:
            self._builds[config] = self._compile(self._pool, config, launch, first, self._ahead(config))
        return self._builds[config]

    def further_build(self, config: Config) -> Build | None:
        """Look for the binary again, if the build that has ended was a wait for the backlog."""
        if (retry := self._retries.pop(config, None)) is None:
            return None
        self._builds[config] = retry()
        return self._builds[config]

    def prepares(self, configs: Sequence[Config]) -> bool:
        """While every binary is at hand, making launches is much of a search. A spare core can overlap that."""
        workspace = self._workspace
        is_free = workspace.options.has_spare_cores and workspace.program.launch_leaves_device_idle
        is_at_hand = self._acquainted and not self._has_missed
        self._upcoming = configs if is_free and is_at_hand and not (workspace.hooked or slices.in_job) else ()
        return bool(self._upcoming)

    def prepare_next(self) -> None:
        """Make one upcoming config's launch. It must not use the timing worker, which is busy."""
        for config in self._upcoming:
            if config not in self._builds and (completed := self._workspace.completed(config)) not in self._prepared:
                with contextlib.suppress(Exception):  # Its build meets the same error.
                    self._prepared[completed] = self._make_launch(completed)
                return

    def binary(self, config: Config) -> Binary | None:
        """The result of a build that has ended well."""
        return self._builds[config].result()[0]

    def failures(self) -> Iterator[tuple[Config, BaseException]]:
        """The builds that have failed so far."""
        for config, build in self._builds.items():
            if build.done() and (failure := build.exception()) is not None:
                yield config, failure

    def await_anticipated(self) -> None:
        """Wait for what the first launch needs beside its binary. The timing worker warms up meanwhile."""
        if self._launcher is not None and self._anticipated:
            self._launcher.warm_up()
            self._await([next(iter(self._anticipated.values()))])

    def stop(self) -> None:
        """Drop the compiles that are queued, and begin to kill those under way."""
        self._upcoming = ()
        if self._pool is not None:
            self._pool.stop()

    def close(self) -> None:
        """Stop, and leave the wait for the pool's end to the workspace's clean-up, so that other work overlaps it."""
        if self._pool is not None:
            self._workspace.cleanup.callback(self._pool.close)
        self.stop()

    def _lower_aside(self, config: Config) -> None:
        """Do the slow part of making a launch while the program runs. The adapter remembers what it has done."""
        if (outline := self._workspace.program.outline) is not None:
            with contextlib.suppress(Exception):  # The launch meets the same error.
                with self._workspace.randomness.apart():
                    lower = outline(config)
                with slices.aside():
                    lower()

    def _make_launch(self, config: Config) -> tuple[Launch, bytes]:
        """A config's launch, and the same packed for workers."""
        workspace, program = self._workspace, self._workspace.program
        base = None
        with workspace.randomness.apart():
            if program.set_up is None:
                launch = program.launch(config)
            else:
                call = self._fresh_call()
                program.set_up(config, *call)
                launch = launch_on(program, config, call)
                base = workspace.arena_address
        if workspace.reach.numbers and launch.call is not None:
            call = marked(launch.call, workspace.reach.numbers)
            if base:
                call = marked(call, range(base, base + workspace.job.layout.size))
            launch = attrs.evolve(launch, call=call)
        return launch, workspace.packed_call.pack(launch, base)

    def _compile(
        self, pool: CompilePool, config: Config, launch: Launch, first: bool, ahead: Sequence[Future[Any]]
    ) -> Build:
        """Any of the backlog's compiles in `ahead` may make the binary. Other configs are timed while they run."""
        ahead = [each for each in ahead if not each.done()]
        if (binary := self._recall(config)) is not None:
            pool.cached += 1
            return finished_build(binary)
        if ahead and self._recalling:
            self._retries[config] = functools.partial(self._compile, pool, config, launch, first, ahead)
            waiting: Build = Future()
            ahead[0].add_done_callback(lambda _: waiting.set_result((None, None)))
            return waiting
        self._has_missed = True
        # With time to finish them all, the longest compiles go first. On a budget, the strategy's order holds.
        urgency = launch.effort if self._unhurried else 0.0
        packed = self._workspace.launches[config]
        build: Future[Any] = pool.submit(packed, urgency=math.inf if first else urgency, patient=first or not self._cut)
        if self._launcher is not None and self._launcher.worker.is_isolated:
            self._anticipate(pool, launch, packed)
        return build

    def _anticipate(self, pool: CompilePool, launch: Launch, packed: bytes) -> None:
        """Once for each signature. Configs may differ in that, as when some take descriptors in place of tensors."""
        if (signature := tuple(map(type, launch.call[0] if launch.call else ()))) not in self._anticipated:
            self._anticipated[signature] = pool.submit(packed, urgency=math.inf, patient=True, method="anticipate")

    def _prepare_to_recall(self) -> None:
        """If binaries may exist already, get the timing worker ready to look for them."""
        launcher, workspace = self._launcher, self._workspace
        if launcher is None:
            return
        compiled_ahead = launcher.worker.is_isolated and self._unhurried and backlog().knows(workspace.job.fn)
        if self._acquainted or compiled_ahead:
            launcher.worker.share(workspace.arena)
            launcher.ready()
            self._recalling = True
            self._await(self._ahead(None)[:1])

    def _recall(self, config: Config) -> Binary | None:
        """The binary, if another shape left it or it has been compiled ahead. That spares any compile process."""
        if self._launcher is None or not self._recalling:
            return None
        with contextlib.suppress(Failure):
            return self._launcher.recall(config)
        return None

    def _ahead(self, config: Config | None) -> list[Future[Any]]:
        """The backlog's unfinished compiles of a config, or for None its calls of `Runtime.anticipate`."""
        return backlog().pending(self._workspace.job.fn, config) if self._unhurried else []

    def _await(self, futures: Sequence[Future[Any]]) -> None:
        """Wait until they are done, or the budget is spent."""
        with slices.unattended():
            while wait(futures, 0.05).not_done and self._workspace.feed.time_left_s != 0:
                pass
