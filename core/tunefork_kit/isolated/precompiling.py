"""Compiles for a device on a host that has none."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from tunefork._model.device import Device
from tunefork._model.problem import Problem

from ..arguments.packed_call import PackedCall
from ..failure import Failure
from ..processes.worker import Worker
from ..resolve import resolve
from .in_worker import COMPILER, Job, obstacle_of


def precompiler(problem: Problem) -> Callable[[Mapping[str, Any]], Callable[[], bytes | None]] | None:
    program = problem.adapter.program(problem)
    if not program.compiled or program.set_up is not None:  # A hook may change what is compiled, and needs the device.
        return None
    # The arguments may wait on the CPU of a host that has no such device.
    for device in (problem.device, Device("cpu")):
        there = attrs.evolve(problem, device=device)
        packed_call = PackedCall(there, program.fn, program.by_address, program.buffers())
        if packed_call.slots:
            break
    if obstacle_of(program, packed_call):
        return None
    job = Job.to_compile(program, packed_call, problem.device)
    runtime = resolve(program.runtime)(program.fn, problem.device) if program.self_contained else None

    def task_for(kwargs: Mapping[str, Any]) -> Callable[[], bytes | None]:
        try:
            launch = program.launch(kwargs)
            # A binary that this host has is packed here: the launch may name files that no other host can see.
            if runtime is not None and launch.call is not None and runtime.recall(*launch.call, launch) is not None:
                return functools.partial(_give, runtime.export(*launch.call, launch))
            return functools.partial(_compile, problem.device, job, packed_call.pack(launch), problem.timeout_s)
        except Failure as failure:
            return functools.partial(_fail, failure)

    return task_for


def _give(package: bytes | None) -> bytes | None:
    return package


def _fail(failure: Failure) -> None:
    raise failure


def _compile(device: Device, job: Job, launch: bytes, timeout_s: float) -> bytes | None:
    with contextlib.closing(Worker(COMPILER, device, job, preload=job.preload())) as worker:
        package: bytes | None = worker.call("export", launch, timeout_s=timeout_s)
    return package
