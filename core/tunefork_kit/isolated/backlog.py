"""Compiles in the background for runs still to come, so that no core waits for one kernel's slowest compile."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from tunefork._model.config import Config
from tunefork._model.device import Device
from tunefork._model.hardware import Hardware
from tunefork._model.problem import Problem
from tunefork._model.program import Binary, Launch, Program

from ..arguments.packed_call import PackedCall
from ..processes.pool import CompilePool
from ..processes.worker import Worker
from .in_worker import Compiler, Job, launch_on, obstacle_of

# They yield to the compiles of a run that is under way.
_NICENESS = 15


class Compilers:
    """A worker's service: a `Compiler` for whichever job comes next."""

    _latest: tuple[Device, Job, Compiler] | None = None

    def compile(self, device: Device, job: Job, launch: bytes) -> Binary:
        return self._for(device, job).compile(launch)

    def anticipate(self, device: Device, job: Job, launch: bytes) -> None:
        self._for(device, job).anticipate(launch)

    def _for(self, device: Device, job: Job) -> Compiler:
        if self._latest is None or self._latest[:2] != (device, job):
            self._latest = (device, job, Compiler(device, job))
        return self._latest[2]


class Backlog:
    """This process's queue of compiles for later runs, served in the order in which kernels came.

    Its workers end once nothing is left.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pools: dict[tuple[str, ...], CompilePool] = {}
        # By the packed function, and then by config. None stands for `Runtime.anticipate`.
        self._pending: dict[bytes, dict[Config | None, list[Future[Any]]]] = {}
        self._unfinished = 0
        self._turn = itertools.count()

    def knows(self, fn: bytes) -> bool:
        """Whether binaries of a function may be on disk, or on their way."""
        return fn in self._pending

    def pending(self, fn: bytes, config: Config | None) -> list[Future[Any]]:
        """Oldest first. Each is for another call of the function, so a run may need any of them, or none."""
        with self._lock:
            return list(self._pending.get(fn, {}).get(config, ()))

    def add(
        self,
        problem: Problem,
        configs: Mapping[Config, Mapping[str, Any]],
        hardware: type[Hardware],
        workers: int,
        cut: bool,
    ) -> None:
        program = problem.adapter.program(problem)
        if not program.compiled:
            return
        packed_call = PackedCall(problem, program.fn, program.by_address)
        if obstacle_of(program, packed_call):
            return
        job = Job.to_compile(program, packed_call, problem.device)
        preload = job.preload(hardware)
        with self._lock:
            if preload not in self._pools:
                start = functools.partial(Worker, f"{__name__}:Compilers", preload=preload, niceness=_NICENESS)
                self._pools[preload] = CompilePool(start, workers, problem.timeout_s)
                start().close()  # The fork server now starts while the launches are made.
            self._unfinished += 1  # Keeps the pool while the launches are made.
        try:
            launches = _launches(problem, program, packed_call, configs)
            # A kernel's longest compile starts at once, and the others in their turn.
            for rank, (config, launch) in enumerate(launches):
                for key in (config, None) if rank == 0 else (config,):
                    future = self._pools[preload].submit(
                        problem.device,
                        job,
                        launch,
                        urgency=math.inf if rank == 0 else -next(self._turn),
                        patient=rank == 0 or problem.space.explicit or not cut,
                        method="anticipate" if key is None else "compile",
                    )
                    self._follow(job.fn, key, future)
        finally:
            self._finish()

    def _follow(self, fn: bytes, config: Config | None, future: Future[Any]) -> None:
        with self._lock:
            self._unfinished += 1
            futures = self._pending.setdefault(fn, {}).setdefault(config, [])
            futures.append(future)

        def forget(future: Future[Any]) -> None:
            with self._lock:
                futures.remove(future)
                self._finish()

        future.add_done_callback(forget)

    def _finish(self) -> None:
        with self._lock:
            self._unfinished -= 1
            while self._pools and not self._unfinished:
                self._pools.popitem()[1].stop()


def backlog() -> Backlog:
    return _backlog_of(os.getpid())


@functools.cache
def _backlog_of(pid: int) -> Backlog:
    """A forked child has none of its parent's threads, and must not wait for them."""
    return Backlog()


def _launches(
    problem: Problem, program: Program, packed_call: PackedCall, configs: Mapping[Config, Mapping[str, Any]]
) -> list[tuple[Config, bytes]]:
    """Longest compile first. A config that fails here is left for the run to report."""
    made: list[tuple[Launch, Config, bytes]] = []
    for config, derived in configs.items():
        with contextlib.suppress(Exception):
            completed = Config({**config, **derived})
            if program.set_up is None:
                launch = program.launch(completed)
            else:
                program.set_up(completed, problem.args, problem.kwargs)
                launch = launch_on(program, completed, (problem.args, dict(problem.kwargs)))
            made.append((launch, config, packed_call.pack(launch)))
    return [(config, packed) for _, config, packed in sorted(made, key=lambda each: -each[0].effort)]
