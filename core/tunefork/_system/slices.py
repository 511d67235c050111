"""Runs jobs beside a program, in short slices of the program's own time.

A search must not use a device while the program does: its timings would be off, and it would break a graph capture. So
one *helper* thread runs the jobs, and touches a device only while it is *attended*: while a thread of the program waits
for it in `offer`, at the edge of a call. The job is ordinary code. It marks where a slice may end with `pause`, and
what needs no device with `unattended`. On any other thread, these do nothing.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, Protocol

SLICE_S = 0.02
# After a slice, the program runs for as long as that took, or at most this long, before it is asked for another.
_MAX_REST_S = 0.25
# A caller leaves after this long whatever the helper is at. It may hold a lock that the helper needs.
_PATIENCE_S = 30.0
# It leaves this soon if the device is still busy with the program's work, which may be waiting for the caller itself: a
# receive that another rank answers only after this one's next send, say. It is then not asked again for a while.
_BUSY_DEVICE_S, _BACK_OFF_S = 2.0, 60.0
# The helper counts as left alone when it has had no slice for this long.
_LEFT_ALONE_S = 10.0
# How often a caller that has time to spare looks whether the helper wants it.
_POLL_S = 0.005
# Python lets a busy thread keep the interpreter for 5 ms, and the program would wait that long after each operation.
_SWITCH_INTERVAL_S = 2e-4


class Withdrawn(BaseException):
    """Ends a job from within. Like Ctrl-C, it is no fault of any config's, and nothing but the job catches it."""


class Job(Protocol):
    """Work for the helper."""

    def run(self) -> None:
        """It raises nothing but `KeyboardInterrupt`, and can then be run again."""

    def resume(self) -> None:
        """Called as each slice begins, to wait for what the program has queued on the device. It never raises."""

    def check(self) -> None:
        """Called at each `pause` and `check`. It raises `Withdrawn` if the job must not go on."""


class _Role(threading.local):
    """What the calling thread is doing."""

    is_helper = False
    in_job = False
    is_bound = False
    """Whether it is inside `unattended` or `unbroken`, where a slice can neither end nor begin."""
    parked_s = 0.0


class Slices:
    """This process's jobs, and the turns that its helper and its callers take."""

    def __init__(self) -> None:
        self._role = _Role()
        self._usual_interval_s: float | None = None
        self.at_exit: list[Callable[[], object]] = []
        """Clean-ups for when the helper has stopped for good. Until then, it would blame a config for them."""
        self._forget()

    def _forget(self) -> None:
        """A forked child has no helper, and leaves the jobs to its parent."""
        self.wanted = False
        """Whether the helper is waiting for a slice. Reading it is all that a call pays when it is not."""
        self._changed, self._finishing, self._computing = threading.Condition(), threading.Lock(), threading.Lock()
        self._jobs: deque[Job] = deque()
        self._job: Job | None = None
        self._has_helper = self._is_needed = self._is_resuming = self._is_closed = False
        self._deadline: float | None = None
        """When the present slice is to end. It is None between slices."""
        self._rest_until = self._resumed_at = 0.0
        self._when_alone: list[Callable[[], object]] = []
        self._restore_interval()

    # The program's side.

    def add(self, job: Job) -> None:
        with self._changed:
            self._jobs.append(job)
            self._start_helper()

    def offer(self) -> None:
        """Give the helper a slice, if it wants one. Call it with no lock held, and never during a capture."""
        with self._changed:
            if self.wanted and not self._role.in_job:
                self._lend(SLICE_S)

    def offer_until(self, future: Future[Any], patience_s: float) -> None:
        """Wait for a future, and give the helper that time. It needs no rest, as the program could not have used it."""
        give_up_at = time.monotonic() + patience_s
        is_lending = False

        def end_slice(_: object) -> None:
            with self._changed:
                if is_lending:
                    self._deadline = time.monotonic()
                    self._changed.notify_all()

        future.add_done_callback(end_slice)
        while wait([future], _POLL_S).not_done and (left_s := give_up_at - time.monotonic()) > 0:
            with self._changed:
                if self.wanted and not (self._role.in_job or future.done()):
                    is_lending = True
                    try:
                        self._lend(left_s, max_rest_s=0.0)
                    finally:
                        is_lending = False

    def finish(self) -> None:
        """Return once no job is left. Those that the helper has not begun are run on this thread."""
        if self._role.in_job or self._is_closed:
            return
        try:
            with self._finishing:
                while (job := self._next_for_caller()) is not None:
                    try:
                        job.resume()
                        self._run(job)
                    except BaseException:
                        self._jobs.appendleft(job)
                        raise
        finally:
            with self._changed:
                self._start_helper()

    @property
    def is_busy(self) -> bool:
        return self._job is not None or bool(self._jobs)

    # A job's side.

    @property
    def in_helper(self) -> bool:
        return self._role.is_helper

    @property
    def in_job(self) -> bool:
        return self._role.in_job

    def clock(self) -> float:
        """As `time.monotonic`, but it stands still while this thread waits for a slice."""
        return time.monotonic() - self._role.parked_s

    def pause(self) -> None:
        """A point at which the slice may end. It returns in the next."""
        if self._role.is_helper and not self._role.is_bound:
            self._attend()
            self.check()

    def check(self) -> None:
        """A point at which the job may be withdrawn."""
        if self._role.is_helper and not self._role.is_bound and self._job is not None:
            self._job.check()

    @contextlib.contextmanager
    def unattended(self) -> Iterator[None]:
        """The block uses no device and runs none of the user's code, so the program may go on meanwhile."""
        if not self._role.is_helper or self._role.is_bound:
            yield
            return
        with self._changed:
            self._is_needed = False
            self._changed.notify_all()
        try:
            with self.unbroken():
                yield
        finally:
            self._attend()

    @contextlib.contextmanager
    def unbroken(self) -> Iterator[None]:
        """The slice does not end within the block."""
        was_bound, self._role.is_bound = self._role.is_bound, True
        try:
            yield
        finally:
            self._role.is_bound = was_bound

    @contextlib.contextmanager
    def aside(self) -> Iterator[None]:
        """`unattended`, for a block that is `computing`."""
        is_free = self._role.is_helper and not self._role.is_bound
        with self.unattended(), self.computing() if is_free else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def if_left_alone(self, release: Callable[[], object]) -> Iterator[None]:
        """If the program stops giving slices within the block, `release` is called. It must use no device."""
        releases = self._when_alone if self._role.is_helper else []
        releases.append(release)
        try:
            yield
        finally:
            releases.remove(release)

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        """Around long work in Python that one of our own threads does while the program runs.

        The program gets the interpreter back sooner, and does not end within the block: a thread that Python stops
        inside a compiler's library takes the process down.
        """
        with self._computing:
            if self._is_closed:
                raise RuntimeError("the program is ending")
            if sys.getswitchinterval() > _SWITCH_INTERVAL_S:
                self._usual_interval_s = sys.getswitchinterval()
                sys.setswitchinterval(_SWITCH_INTERVAL_S)
            try:
                yield
            finally:
                self._restore_interval()

    # The turns. `_start_helper`, `_lend`, `_has_time` and `_await_slice` are called with `_changed` held.

    def _start_helper(self) -> None:
        if self._jobs and not self._has_helper and not self._is_closed:
            with contextlib.suppress(RuntimeError):  # No thread can start now. The next job tries again.
                threading.Thread(target=self._serve, name="tunefork-background", daemon=True).start()
                self._has_helper = True

    def _lend(self, length_s: float, max_rest_s: float = _MAX_REST_S) -> None:
        started = time.monotonic()
        self.wanted, self._is_needed, self._deadline = False, True, started + length_s
        self._changed.notify_all()
        try:
            while self._is_needed or self._job is not None:
                patient = self._resumed_at + _BUSY_DEVICE_S if self._is_resuming else self._deadline + _PATIENCE_S
                until = max(self._deadline, patient) if self._is_needed else self._deadline
                if (left_s := until - time.monotonic()) <= 0:
                    break
                self._changed.wait(min(left_s, _BUSY_DEVICE_S))
        finally:
            ended = time.monotonic()
            rest_s = _BACK_OFF_S if self._is_resuming else min(ended - started, max_rest_s)
            self._deadline, self._rest_until = None, ended + rest_s
            self._changed.notify_all()

    def _next_for_caller(self) -> Job | None:
        with self._changed:
            self._changed.notify_all()  # The helper may be resting.
            while self._job is not None:
                if self.wanted:
                    self._lend(math.inf)
                else:
                    self._changed.wait()
            return self._jobs.popleft() if self._jobs else None

    def _serve(self) -> None:
        self._role.is_helper = True
        while True:
            with self._changed:
                self._job = None
                if not self._await_slice(lambda: not self._jobs or self._finishing.locked()):
                    self.wanted = self._has_helper = self._is_needed = False
                    self._changed.notify_all()
                    return
                job = self._job = self._jobs.popleft()
            # The user's code may raise anything on this thread, and callers would wait for a dead helper forever.
            with contextlib.suppress(BaseException):
                self._resume(job)
                self._run(job)
            del job

    def _run(self, job: Job) -> None:
        self._role.in_job = True
        try:
            job.run()
        finally:
            self._role.in_job = False

    def _attend(self) -> None:
        """Go on at once if the slice has time left, and else in the next."""
        with self._changed:
            if self._has_time():
                self._is_needed = True
                return
            self._await_slice(lambda: False)
        assert self._job is not None
        self._resume(self._job)

    def _resume(self, job: Job) -> None:
        """Begin a slice. If its caller leaves before the device is idle, begin the next."""
        while True:
            self._resumed_at, self._is_resuming = time.monotonic(), True
            # The program's work may be waiting for a process that is waiting for what the job holds.
            if (timer := threading.Timer(_LEFT_ALONE_S, self._let_go) if self._when_alone else None) is not None:
                timer.name, timer.daemon = "tunefork-timer", True
                timer.start()
            job.resume()
            if timer is not None:
                timer.cancel()
                timer.join()
            with self._changed:
                self._is_resuming = False
                if self._deadline is not None:
                    self._deadline = max(self._deadline, time.monotonic() + SLICE_S)
                    return
                self._await_slice(lambda: False)

    def _let_go(self) -> None:
        for release in self._when_alone:
            release()

    def _has_time(self) -> bool:
        return self._deadline is not None and time.monotonic() < self._deadline

    def _await_slice(self, give_up: Callable[[], bool]) -> bool:
        """Whether the helper is attended on return."""
        if give_up() or self._has_time():
            return not give_up()
        started, self._is_needed = time.monotonic(), False
        self._changed.notify_all()
        self._changed.wait_for(lambda: self._deadline is None)
        self._changed.wait_for(self._finishing.locked, self._rest_until - time.monotonic())
        self.wanted = not self._is_closed
        self._changed.notify_all()
        if not self._changed.wait_for(lambda: self._is_needed or give_up(), _LEFT_ALONE_S):
            self._let_go()
            self._changed.wait_for(lambda: self._is_needed or give_up())
        self._role.parked_s += time.monotonic() - started
        return not give_up()

    def _restore_interval(self) -> None:
        usual_s, self._usual_interval_s = self._usual_interval_s, None
        if usual_s is not None and math.isclose(sys.getswitchinterval(), _SWITCH_INTERVAL_S, rel_tol=0.02):
            sys.setswitchinterval(usual_s + 1e-7)  # It is rounded down to microseconds.

    def _close(self) -> None:
        """At exit, the helper stays where it is. Each finished trial is in the store's log already."""
        with self._changed:
            self._is_closed, self.wanted = True, False
        if self._computing.acquire(timeout=_PATIENCE_S):
            self._computing.release()
        for clean_up in self.at_exit:
            clean_up()


slices = Slices()
atexit.register(slices._close)
os.register_at_fork(after_in_child=slices._forget)
