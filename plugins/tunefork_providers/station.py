"""Keeps one runner going: in a worker that is replaced when it dies, or failing that in this process."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tunefork import Device, TuneforkError
from tunefork.kit import Failure, Hardware, Worker, WorkerUnavailable

from .arena import Arena
from .randomness import Randomness
from .services import Job, Runner

# Imports and a launcher's first build are no candidate's time.
_SET_UP_TIMEOUT_S = 300.0


class Station:
    def __init__(
        self, hardware: type[Hardware], device: Device, job: Job, preload: tuple[str, ...], eager: bool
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
        self._kept: Mapping[int, Any] = {}
        self.obstacle: str | None = None
        """Why candidates run in this process."""
        self.generation = 0
        """Goes up with each new runner, which has nothing loaded."""

    def begin(self) -> None:
        """Start the worker, without waiting for it."""
        self._worker = Worker.parked(self._key) if self._job.compiled else None
        self._reused = self._worker is not None
        self._worker = self._worker or Worker(
            f"{Runner.__module__}:Runner",
            self._hardware,
            self._device,
            self._with_torch,
            preload=self._preload,
            eager=self._eager,
            start_environment=self._hardware.start_environment(),
        )

    def acquainted(self) -> bool:
        """Whether the worker has run this function before, and so may hold its binaries."""
        with contextlib.suppress(Failure):
            return bool(self._reused and self._worker and self._worker.call("knows", self._job.fn, timeout_s=10.0))
        return False

    def share(self, arena: Arena, kept: Mapping[int, Any]) -> None:
        self._arena, self._kept = arena, kept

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
            self._local = Runner(self._hardware, self._device, self._with_torch or bool(self._job.layout.blocks))
            self._local.attach(self._job, self._arena.address, self._kept)
            self.generation += 1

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
        if self._local is not None:
            local, self._local = self._local, None
            local.detach()

    def _drop_dead_worker(self) -> None:
        if self._worker is not None and (self._attached or self._worker.closed):
            self._worker.close()
            self._worker, self._attached = None, False
