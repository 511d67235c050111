"""Keeps one runner going: in a worker that is replaced when it dies, or in this process.

A Python function runs in this process only if the user asks for that, as its trials could change anything there.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tunefork._errors import TuneforkError, Unrepeatable
from tunefork._model.device import Device
from tunefork._model.hardware import Hardware
from tunefork._model.problem import Adapter
from tunefork._plugins.registry import installed

from ..arguments.arena import Arena, NoMemory
from ..arguments.packed_call import PackedCall
from ..arguments.randomness import Randomness
from ..failure import Failure
from ..pickling.stand_ins import forbid_users_modules
from ..processes.worker import Meanwhile, Worker, WorkerUnavailable
from .in_worker import Job, Runner

# Imports and a launcher's first build are no candidate's time.
_SET_UP_TIMEOUT_S = 300.0
# How a worker says that it lacks what this process may have. A runtime may have wrapped the error in one of its own.
_NOT_SENT = re.compile(r"(\w+: )?NotSent\b")
_NO_NAME = re.compile(r"(\w+: )?NameError\b")
_NO_OPERATOR = re.compile(r"'_OpNamespace' '(\w+)' object has no attribute '(\w+)'")
_NO_PROCESS_GROUP = "process group has not been initialized"


class TimingWorker:
    """The place where one bench's candidates run. If it is `confined`, that is never this process.

    `service` names a subclass of `CopyRunner` for the worker of a program that runs the user's code.
    """

    def __init__(
        self,
        hardware: type[Hardware],
        device: Device,
        job: Job,
        packed_call: PackedCall,
        *,
        eager: bool,
        confined: bool,
        service: str | None = None,
    ) -> None:
        self._confined, self._copy_service = confined, service or f"{__name__}:CopyRunner"
        # Spinning would take a core from torch's threads.
        self._eager = eager and job.torch_free
        # Any other program runs the user's code, which may leave something in its process.
        self._reusable = job.writes_only_arguments
        self._hardware, self._device, self._job, self._preload = hardware, device, job, job.preload(hardware)
        self._key = (hardware, device, self._preload, os.getcwd(), tuple(sys.path))
        self._worker: Worker | None = None
        self._spare: Worker | None = None
        self._local: Runner | None = None
        self._randomness = Randomness()
        self._attached = False
        self._ever_attached = False
        self._reused = False
        self._told: list[str] = []
        self._packed_call = packed_call
        self._context = contextvars.copy_context()
        """Copies of context variables are set in it, and not in the program's."""
        self.obstacle: str | None = None
        """Why candidates run in this process."""
        self.generation = 0
        """Goes up with each new runner, which has nothing loaded."""

    @property
    def is_isolated(self) -> bool:
        """Whether candidates run in a worker, and not in this process."""
        return self.obstacle is None

    @property
    def has_runner(self) -> bool:
        """Whether there is something to `call`. A worker that has died counts, as the call then says so."""
        return self._worker is not None or self._local is not None

    def begin(self) -> None:
        """Start the worker, without waiting for it."""
        self._worker = Worker.parked(self._key) if self._reusable else None
        self._reused = self._worker is not None
        if not self._reused:
            self._worker, self._spare = self._spare or self._start(), None

    def begin_spare(self) -> None:
        """Start the worker that will take this one's place. Follow it with `drop_spare`, in case none is needed."""
        self._spare = self._spare or self._start()

    def drop_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare is not None:
            spare.close()

    def _start(self) -> Worker:
        service = f"{Runner.__module__}:Runner"
        args: list[object] = [self._hardware, self._device, self._job.with_torch]
        if not self._job.writes_only_arguments:
            service = self._copy_service
            args += [self._packed_call.trusted, environment_for_copies()]
        cards = self._hardware.start_environment()
        return Worker(service, *args, preload=self._preload, eager=self._eager, start_environment=cards)

    def acquainted(self) -> bool:
        """Whether the worker has run this function before, and so may hold its binaries."""
        with contextlib.suppress(Failure):
            return bool(self._reused and self._worker and self._worker.call("knows", self._job.fn, timeout_s=10.0))
        return False

    def share(self, arena: Arena) -> None:
        self._arena = arena

    def go_local(self, obstacle: str, warn: bool = True) -> None:
        if lent := self._job.layout.lent:
            raise NoMemory(f"no memory for a copy of {lent}, and a worker cannot share it: {obstacle}")
        if self._confined:
            raise self._refusal(obstacle)
        self.obstacle = f"candidates ran in the caller's process, unprotected from crashes and hangs: {obstacle}"
        if warn:
            logging.getLogger("tunefork").warning("%s", self.obstacle)

    def ready(self, watch: Callable[[float], None] | None = None) -> None:
        """Make sure of a runner that is attached to the run, and start a worker if the last one has died."""
        if self.obstacle is None and not (self._attached and self._worker and self._worker.alive):
            self._drop_dead_worker()
            try:
                if self._worker is None:
                    self.begin()
                assert self._worker is not None
                self._worker.wait_ready(watch)
                self._worker.call("attach", self._job, self._arena.handle(), timeout_s=_SET_UP_TIMEOUT_S, watch=watch)
                for method in self._told:
                    self._worker.call(method, timeout_s=_SET_UP_TIMEOUT_S)
            except (Failure, WorkerUnavailable, RuntimeError, OSError) as error:
                # Once candidates have killed a worker, running them here would kill the caller.
                if self._ever_attached:
                    raise TuneforkError(f"the worker could not be restarted: {error}") from None
                self.close(0)
                self.go_local(str(error).partition("\n")[0])
            else:
                self._attached = self._ever_attached = True
                self.generation += 1
        if self.obstacle is not None and self._local is None:
            self._context.run(self._attach_here)

    def tell(self, method: str) -> None:
        """Call a method of this worker, and of each that takes its place."""
        self._told.append(method)
        if self._attached and self._worker is not None:
            with contextlib.suppress(Failure):  # It has died.
                self._worker.call(method, timeout_s=_SET_UP_TIMEOUT_S)

    def call(
        self,
        method: str,
        *args: Any,
        timeout_s: float | None,
        watch: Callable[[float], None] | None,
        meanwhile: Meanwhile = None,
    ) -> Any:
        """As `Worker.call`. In this process, `meanwhile` is left out."""
        if self._local is None:
            assert self._worker is not None
            try:
                timeout_s = timeout_s or _SET_UP_TIMEOUT_S
                return self._worker.call(method, *args, timeout_s=timeout_s, watch=watch, meanwhile=meanwhile)
            except Failure as fault:
                cause = fault.message.partition("\n")[0]
                if self._confined and self._is_workers_fault(cause):
                    raise self._refusal(f"a worker lacks something that this process has ({cause})") from None
                raise
        try:
            with self._randomness.apart(timed=method in ("sample", "sustain")):
                return self._context.run(getattr(self._local, method), *args)
        except Exception as error:
            if (failure := Failure.of("launch_error", error)).status == "crash":
                raise TuneforkError(f"a candidate broke this process's device context: {failure}") from None
            raise failure from None

    def close(self, linger_s: float) -> None:
        worker, self._worker = self._worker, None
        if worker is not None and (self._attached or self._reused) and self._reusable:
            worker.park(self._key, "detach", linger_s)
        elif worker is not None:
            worker.close(waits=self._spare is None)  # There was room for both, and a context takes 0.5 s to end.
        self._attached = False
        self._detach_here()

    def _refusal(self, cause: str) -> Unrepeatable:
        provider = self._device.kind if self._device.kind in ("cpu", "cuda") else "NAME"
        way_out = f'provider="{provider}:isolate=false"'
        return Unrepeatable(f"{cause}. If trials can do no harm in your own process, pass {way_out}")

    def _is_workers_fault(self, cause: str) -> bool:
        """Whether an error comes from something that the worker lacks and this process has."""
        operator, torch = _NO_OPERATOR.search(cause), sys.modules.get("torch")
        if operator and torch:
            return hasattr(getattr(torch.ops, operator[1]), operator[2])
        if _NO_NAME.match(cause):
            return self._packed_call.refusal_here is not None
        return bool(_NOT_SENT.match(cause)) or _NO_PROCESS_GROUP in cause

    def _attach_here(self) -> None:
        if self._packed_call.refusal_here and not self._job.writes_only_arguments:
            raise Unrepeatable(self._packed_call.refusal_here)
        table = self._packed_call.for_trials_here(self._arena.copies.view)
        self._local = Runner(self._hardware, self._device, self._job.with_torch or bool(self._job.layout.blocks))
        self._local.attach(self._job, self._arena.address, table, self._arena.copies.view)
        self.generation += 1

    def _detach_here(self) -> None:
        if self._local is not None:
            local, self._local = self._local, None
            local.detach()

    def _drop_dead_worker(self) -> None:
        if self._worker is not None and (self._attached or self._worker.closed):
            self._worker.close()
            self._worker, self._attached = None, False


class CopyRunner(Runner):
    """The service of a worker that runs a copy of the user's code."""

    def __init__(
        self,
        hardware: type[Hardware],
        device: Device,
        with_torch: bool,
        trusted: Collection[str],
        environment: Mapping[str, str],
    ) -> None:
        os.environ.update(environment)
        super().__init__(hardware, device, with_torch)
        forbid_users_modules(trusted)


def environment_for_copies() -> dict[str, str]:
    adapters = installed(Adapter).values()
    return {name: value for adapter in adapters for name, value in adapter.environment_for_copies().items()}
