"""A pool of compile processes, with deadlines that adapt."""

from __future__ import annotations

import bisect
import collections
import heapq
import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import attrs

from tunefork._system.slices import slices

from ..failure import Abandoned, Failure
from .worker import Worker, WorkerUnavailable

_MIN_COMPILES = 8
_FLOOR_S = 3.0
_TIMES_MEDIAN = 6.0
_STRAGGLER_FLOOR_S, _STRAGGLER_TIMES_MEDIAN = 2.0, 3.0


def compile_deadline_s(sorted_seconds: list[float], cached: int = 0, straggling: bool = False) -> float | None:
    """When to give up on a compile: after 6 times the median so far, but at least 3 s. None before 8 are done.

    Slow compiles come from huge tiles and spills, which do not win. `cached` binaries count as done. One that
    the whole run is waiting for gets 3 times the median, but at least 2 s.
    """
    if not sorted_seconds or len(sorted_seconds) + cached < _MIN_COMPILES:
        return None
    floor_s, times = (_STRAGGLER_FLOOR_S, _STRAGGLER_TIMES_MEDIAN) if straggling else (_FLOOR_S, _TIMES_MEDIAN)
    return max(floor_s, times * sorted_seconds[len(sorted_seconds) // 2])


@attrs.frozen
class _Job:
    """One queued call of a worker's method, and the future that gets its result."""

    method: str
    args: tuple[Any, ...]
    patient: bool
    kind: str
    future: Future[tuple[Any, float]]


class CompilePool:
    """Up to `size` workers whose service has a `compile` method. One that dies is replaced."""

    def __init__(self, start_worker: Callable[[], Worker], size: int, timeout_s: float) -> None:
        self._start_worker, self._size, self._timeout_s = start_worker, size, timeout_s
        self._changed = threading.Condition()
        self._queue: list[tuple[float, int, _Job]] = []
        self._order = itertools.count()
        self._threads: list[threading.Thread] = []
        self._idle = 0
        self._seconds: dict[str, list[float]] = collections.defaultdict(list)
        self._closed = False
        self.cached = 0
        """How many binaries needed no compile. Add those that were found without the pool."""

    def submit(
        self, *args: Any, urgency: float = 0.0, patient: bool = False, method: str = "compile", kind: str = ""
    ) -> Future[tuple[Any, float]]:
        """The result of the service's `compile(*args)`, or of another method, and the seconds it took, or a `Failure`.

        The most urgent job starts first. A patient one is cut only by the timeout, and any other when it takes far
        longer than those of its `kind`.
        """
        job = _Job(method, args, patient, kind, Future())
        with self._changed:
            heapq.heappush(self._queue, (-urgency, next(self._order), job))
            if len(self._queue) > self._idle and len(self._threads) < self._size:
                self._add_thread()
            self._changed.notify()
        return job.future

    def start(self, count: int) -> None:
        """Start up to `count` workers now, so that the first jobs need not wait for them."""
        with self._changed:
            while len(self._threads) < min(count, self._size):
                self._add_thread(is_early=True)

    def stop(self) -> None:
        """Drop what is queued, and begin to kill the workers."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def close(self) -> None:
        self.stop()
        with slices.unattended():
            for thread in self._threads:
                thread.join()

    def _add_thread(self, is_early: bool = False) -> None:
        thread = threading.Thread(target=self._serve, args=[is_early], name="tunefork-compile", daemon=True)
        self._threads.append(thread)
        thread.start()

    def _serve(self, is_early: bool) -> None:
        worker: Worker | None = None
        try:
            while is_early or self._wait_for_work():
                job, is_early = None, False
                try:
                    # The job is picked once the worker is ready, by when the most urgent ones have arrived.
                    if worker is None or not worker.alive:
                        if worker is not None:
                            worker.close()
                        worker = self._start_worker()
                        worker.wait_ready(lambda _: self._abandon_if_closed())
                    if (job := self._next_job()) is not None:
                        job.future.set_result(self._compile(worker, job))
                except Abandoned:
                    return
                except Exception as error:
                    job = job or self._next_job()
                    if job is not None:
                        no_worker = isinstance(error, WorkerUnavailable)
                        job.future.set_exception(Failure("crash", str(error)) if no_worker else error)
        finally:
            if worker is not None:
                worker.close()

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._queue or self._closed)
            self._idle -= 1
            return not self._closed

    def _next_job(self) -> _Job | None:
        with self._changed:
            return heapq.heappop(self._queue)[2] if self._queue else None

    def _abandon_if_closed(self) -> None:
        if self._closed:
            raise Abandoned

    def _compile(self, worker: Worker, job: _Job) -> tuple[Any, float]:
        def watch(waited_s: float) -> None:
            self._abandon_if_closed()
            straggling = 4 * (len(self._threads) - self._idle) <= self._size
            deadline_s = None if job.patient else compile_deadline_s(self._seconds[job.kind], self.cached, straggling)
            if deadline_s is not None and waited_s > deadline_s:
                raise Failure("timeout", f"cut after {deadline_s:.1f} s, far longer than other configs took")

        started = time.monotonic()
        try:
            built = worker.call(job.method, *job.args, timeout_s=self._timeout_s, watch=watch)
        except Failure as failure:
            if failure.status == "launch_error":
                raise Failure("compile_error", failure.message) from None
            if failure.status == "compile_error":
                raise
            raise Failure(failure.status, f"while compiling: {failure.message}") from None
        seconds = time.monotonic() - started
        # A hit in the compiler's cache says nothing of how long a compile takes.
        with self._changed:
            if getattr(built, "cached", False):
                self.cached += 1
            elif job.method == "compile":
                bisect.insort(self._seconds[job.kind], seconds)
        return built, seconds
