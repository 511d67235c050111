"""Compiles in the background for runs still to come, so that no core waits for one kernel's slowest compile."""

from __future__ import annotations

import contextlib
import functools
import heapq
import itertools
import math
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import attrs

from tunefork._model.config import Config
from tunefork._model.device import Device
from tunefork._model.hardware import Hardware
from tunefork._model.problem import Problem
from tunefork._model.program import Binary, Launch, Program
from tunefork._system.slices import slices

from ..arguments.packed_call import PackedCall
from ..processes.pool import CompilePool
from ..processes.worker import Worker
from .in_worker import Compiler, Job, obstacle_of

# They yield to the compiles of a run that is under way.
_NICENESS = 15
# A kernel's other configs are queued once the awaited one is lowered, as both need the interpreter. Or after this long.
_HEAD_START_S = 0.5


def give_way() -> None:
    """Run in the backlog's own fork server.

    Outside a cgroup, Linux may share the cores among sessions first, and a server has a session of its own. A worker's
    niceness would then count only against the other workers.
    """
    Path("/proc/self/autogroup").write_text(str(_NICENESS))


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


@attrs.frozen(kw_only=True)
class _Order:
    """One config to compile. It holds none of the call's tensors."""

    lower: Callable[[], bytes | None]
    """Makes the packed launch, or None if there is nothing to compile."""
    device: Device
    job: Job
    pool: CompilePool
    urgency: float
    patient: bool
    results: Mapping[str, Future[Any]]
    """By the method of `Compilers` that is to be called. Each is done when that has ended, well or not."""
    lowered: threading.Event = attrs.Factory(threading.Event)


class Backlog:
    """This process's queue of compiles for later runs, served in the order in which kernels came.

    One thread lowers each config, and hands it to a pool. The thread and the workers end once nothing is left.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pools: dict[tuple[str, ...], CompilePool] = {}
        self._orders: list[tuple[float, int, _Order]] = []
        self._is_lowering = False
        # By the packed function, and then by config. None stands for `Runtime.anticipate`.
        self._pending: dict[bytes, dict[Config | None, list[Future[Any]]]] = {}
        self._submitted: dict[tuple[str, bytes, bytes], Future[Any]] = {}
        """What the pools have been given. Many keys of one kernel need the same binaries."""
        self._awaited: dict[bytes, threading.Event] = {}
        """By the packed function: the `lowered` of its latest config that came alone."""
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
    ) -> Future[Any] | None:
        """Queue the configs. The future is done when all their compiles have ended."""
        program = problem.adapter.program(problem)
        if not program.compiled:
            return None
        if program.outline is None:
            packed_call = PackedCall(problem, program.fn, program.by_address, program.buffers())
        else:
            packed_call = PackedCall(attrs.evolve(problem, args=(), kwargs={}), program.fn, program.by_address)
        is_awaited = problem.space.size == 1  # A config that has no rival is one that a call will soon be waiting for.
        if not is_awaited and (lowered := self._awaited.pop(packed_call.fn, None)) is not None:
            lowered.wait(_HEAD_START_S)
        if obstacle_of(program, packed_call) or not (lowerers := _lowerers(program, packed_call, configs)):
            return None
        job = Job.to_compile(program, packed_call, problem.device)
        preload, niceness, futures = job.preload(hardware), 0, list[Future[Any]]()
        if not is_awaited:
            preload, niceness = (*preload, f"{__name__}:give_way"), _NICENESS
        with self._lock:
            if preload not in self._pools:
                start = functools.partial(Worker, f"{__name__}:Compilers", preload=preload, niceness=niceness)
                self._pools[preload] = CompilePool(start, workers, problem.timeout_s)
                start().close()  # The fork server now starts while the launches are made.
            # A kernel's longest compile starts at once, and the others in their turn.
            for rank, (config, lower) in enumerate(lowerers):
                results = {"compile": self._expect(job.fn, config)}
                if rank == 0:
                    results["anticipate"] = self._expect(job.fn, None)
                order = _Order(
                    lower=lower,
                    device=problem.device,
                    job=job,
                    pool=self._pools[preload],
                    urgency=math.inf if rank == 0 else -next(self._turn),
                    patient=rank == 0 or problem.space.explicit or not cut,
                    results=results,
                )
                heapq.heappush(self._orders, (-order.urgency, next(self._turn), order))
                futures += results.values()
                if is_awaited:
                    self._awaited[job.fn] = order.lowered
            if not self._is_lowering:
                threading.Thread(target=self._lower, name="tunefork-lowering", daemon=True).start()
                self._is_lowering = True
        return _all_of(futures)

    def _lower(self) -> None:
        while (order := self._next_order()) is not None:
            launch = None
            with contextlib.suppress(Exception), slices.computing():  # The run reports a config that fails here.
                launch = order.lower()
            for method, result in order.results.items():
                if launch is None:
                    result.set_result(None)
                else:
                    self._submit(order, method, launch).add_done_callback(result.set_result)
            order.lowered.set()

    def _next_order(self) -> _Order | None:
        with self._lock:
            self._is_lowering = bool(self._orders)
            return heapq.heappop(self._orders)[2] if self._orders else None

    def _submit(self, order: _Order, method: str, launch: bytes) -> Future[Any]:
        with self._lock:
            if (key := (method, order.job.fn, launch)) not in self._submitted:
                self._submitted[key] = order.pool.submit(
                    order.device, order.job, launch, urgency=order.urgency, patient=order.patient, method=method
                )
            return self._submitted[key]

    def _expect(self, fn: bytes, config: Config | None) -> Future[Any]:
        """A future that counts as pending until it is done."""
        future: Future[Any] = Future()
        futures = self._pending.setdefault(fn, {}).setdefault(config, [])
        futures.append(future)
        self._unfinished += 1

        def forget(future: Future[Any]) -> None:
            with self._lock:
                futures.remove(future)
                self._unfinished -= 1
                while self._pools and not self._unfinished:
                    self._pools.popitem()[1].stop()
                    self._submitted.clear()

        future.add_done_callback(forget)
        return future


def backlog() -> Backlog:
    return _backlog_of(os.getpid())


@functools.cache
def _backlog_of(pid: int) -> Backlog:
    """A forked child has none of its parent's threads, and must not wait for them."""
    return Backlog()


def _lowerers(
    program: Program, packed_call: PackedCall, configs: Mapping[Config, Mapping[str, Any]]
) -> list[tuple[Config, Callable[[], bytes | None]]]:
    """Longest compile first. A config that fails here is left for the run to report."""
    made: list[tuple[float, Config, Callable[[], bytes | None]]] = []
    for config, derived in configs.items():
        with contextlib.suppress(Exception):
            completed = Config({**config, **derived})
            if program.outline is not None:
                effort = program.effort(config) if program.effort else 0.0
                made.append((effort, config, functools.partial(_packed, program.outline(completed), packed_call)))
            elif program.set_up is None:  # That step would write to the program's own tensors.
                launch = program.launch(completed)
                made.append((launch.effort, config, functools.partial(bytes, packed_call.pack(launch))))
    return [(config, lower) for _, config, lower in sorted(made, key=lambda each: -each[0])]


def _packed(lower: Callable[[], Launch | None], packed_call: PackedCall) -> bytes | None:
    return None if (launch := lower()) is None else packed_call.pack(launch)


def _all_of(futures: list[Future[Any]]) -> Future[Any]:
    whole: Future[Any] = Future()
    finished = itertools.count(1)

    def count(_: object) -> None:
        if next(finished) == len(futures):
            whole.set_result(None)

    for future in futures:
        future.add_done_callback(count)
    return whole
