"""Keeps one runner going: in a worker that is replaced when it dies, or failing that in this process."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tunefork import Adapter, Device, TuneforkError, installed
from tunefork.kit import Failure, Hardware, Randomness, Unrepeatable, Worker, WorkerUnavailable, forbid_users_modules

from .arena import Arena
from .parcel import Parcel
from .services import Job, Runner

# Imports and a launcher's first build are no candidate's time.
_SET_UP_TIMEOUT_S = 300.0
# How a failure starts when a name, a module, an entry of a registry or an operator's implementation is not there.
# A runtime may have wrapped the error in one of its own.
_MISSING = re.compile(r"(\w+: )?(NameError|NotSent|(Attribute|Import|ModuleNotFound|Key|Lookup|NotImplemented)Error)\b")
_LEFT_OUT = re.compile("NameError|NotSent")


class Station:
    def __init__(
        self, hardware: type[Hardware], device: Device, job: Job, parcel: Parcel, preload: tuple[str, ...], eager: bool
    ) -> None:
        self._eager = eager and job.compiled
        self._hardware, self._device, self._job, self._preload = hardware, device, job, preload
        self._with_torch = "torch" in preload
        self._key = (hardware, device, preload, os.getcwd(), tuple(sys.path))
        self._worker: Worker | None = None
        self._local: Runner | None = None
        self._randomness = Randomness()
        self._attached = False
        self._ever_attached = False
        self._reused = False
        self._parcel = parcel
        self._lost_worker = self._ran_any = False
        self._first_errors: set[str] = set()
        self._own_faults: set[str] = set()
        """Errors that candidates raise in this process too."""
        self.obstacle: str | None = None
        """Why candidates run in this process."""
        self.generation = 0
        """Goes up with each new runner, which has nothing loaded."""

    def begin(self) -> None:
        """Start the worker, without waiting for it."""
        self._worker = Worker.parked(self._key) if self._job.compiled else None
        self._reused = self._worker is not None
        if self._worker is None:
            service, args = f"{Runner.__module__}:Runner", (self._hardware, self._device, self._with_torch)
            more = () if self._job.compiled else (self._parcel.trusted, _environment_for_copies())
            service = service if self._job.compiled else f"{__name__}:CopyRunner"
            cards = self._hardware.start_environment()
            self._worker = Worker(
                service, *args, *more, preload=self._preload, eager=self._eager, start_environment=cards
            )

    def acquainted(self) -> bool:
        """Whether the worker has run this function before, and so may hold its binaries."""
        with contextlib.suppress(Failure):
            return bool(self._reused and self._worker and self._worker.call("knows", self._job.fn, timeout_s=10.0))
        return False

    def share(self, arena: Arena) -> None:
        self._arena = arena

    def go_local(self, obstacle: str, warn: bool = True) -> None:
        self.obstacle = f"candidates ran in the caller's process, unprotected from crashes and hangs: {obstacle}"
        if warn:
            logging.getLogger("tunefork").warning("%s", self.obstacle)

    def ready(self, watch: Callable[[float], None] | None = None) -> None:
        """Have an attached runner."""
        if self.obstacle is None and not (self._attached and self._worker and self._worker.alive):
            self._drop_dead_worker()
            try:
                if self._worker is None:
                    self.begin()
                assert self._worker is not None
                self._worker.wait_ready(watch)
                self._worker.call("attach", self._job, self._arena.handle(), timeout_s=_SET_UP_TIMEOUT_S, watch=watch)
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
            self._attach_here()

    def attempt(self, check: Callable[[], object]) -> None:
        """Check a candidate. If it misses something in the worker and not in this process, all run here from now on.

        A worker lacks what the user's modules did to the process, such as an operator that they registered with torch.
        """
        try:
            check()
            self._ran_any = True
            return
        except Failure as failure:
            if not self._may_lack(failure):
                raise
            cause = failure.message.partition("\n")[0]
        self._attach_here()
        try:
            check()
        except Failure as failure:
            if failure.status == "launch_error":
                self._own_faults.add(cause)
                self._detach_here()
                self.generation += 1
            raise
        finally:
            if self._local is not None and self._worker is not None:
                self._worker.close()
                self.go_local(f"the worker lacks something that this process has ({cause})")

    def call(self, method: str, *args: Any, timeout_s: float | None, watch: Callable[[float], None] | None) -> Any:
        if self._local is None:
            assert self._worker is not None
            return self._worker.call(method, *args, timeout_s=timeout_s or _SET_UP_TIMEOUT_S, watch=watch)
        try:
            with self._randomness.apart(timed=method in ("sample", "sustain")):
                return getattr(self._local, method)(*args)
        except Exception as error:
            if (failure := Failure.of("launch_error", error)).status == "crash":
                raise TuneforkError(f"a candidate broke this process's device context: {failure}") from None
            raise failure from None

    def close(self, linger_s: float) -> None:
        worker, self._worker = self._worker, None
        if worker is not None and (self._attached or self._reused) and self._job.compiled:
            worker.park(self._key, "detach", linger_s)
        elif worker is not None:
            worker.close()
        self._attached = False
        self._detach_here()

    def _may_lack(self, failure: Failure) -> bool:
        # Once candidates have killed a worker, running them here could kill the caller.
        if self._local is not None or self._job.compiled or self._lost_worker or failure.status != "launch_error":
            return False
        cause = failure.message.partition("\n")[0]
        # Any error is suspect once two candidates have raised it, and none has run: a library may want setting up.
        repeated = cause in self._first_errors and not self._ran_any
        self._first_errors.add(cause)
        if cause in self._own_faults or not (repeated or _MISSING.match(cause)):
            return False
        # If they must not run here, only a variable that stayed behind is a reason to refuse the whole call.
        return not self._parcel.refusal_here or bool(_LEFT_OUT.search(cause))

    def _attach_here(self) -> None:
        if self._parcel.refusal_here and not self._job.compiled:
            raise Unrepeatable(self._parcel.refusal_here)
        table = self._parcel.for_trials_here(self._arena.copies.view)
        self._local = Runner(self._hardware, self._device, self._with_torch or bool(self._job.layout.blocks))
        self._local.attach(self._job, self._arena.address, table)
        self.generation += 1

    def _detach_here(self) -> None:
        if self._local is not None:
            local, self._local = self._local, None
            local.detach()

    def _drop_dead_worker(self) -> None:
        if self._worker is not None and (self._attached or self._worker.closed):
            self._worker.close()
            self._worker, self._attached, self._lost_worker = None, False, True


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


def _environment_for_copies() -> dict[str, str]:
    adapters = installed(Adapter).values()
    return {name: value for adapter in adapters for name, value in adapter.environment_for_copies().items()}
