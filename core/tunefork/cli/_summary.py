"""Starts the process that prints the summary of `tunefork run`, whose own process becomes the command."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time
from pathlib import Path
from typing import NoReturn

from .._boot._tunefork_exit import PRINT_NOW
from .._online import run_session
from .._run.environment import session

_STDERR = 2
_POLL_S = 0.02


def start_summary_process() -> int | None:
    """Hand the session's choices to a process that prints them when this one ends. Returns its pid, if it started.

    It is a grandchild in a session of its own, so the command has no child to wait for and no other in its group.
    """
    command = os.getpid()
    try:
        reading, writing = os.pipe()
        with open(reading, "rb") as answer:
            with open(writing, "wb"):
                if (child := os.fork()) == 0:
                    _detach(command, writing)
            with contextlib.suppress(ChildProcessError):  # Where SIGCHLD is ignored, there is nothing to reap.
                os.waitpid(child, 0)
            pid = int(answer.read())
    except (OSError, ValueError):
        return None
    run_session.hand_over(pid)
    return pid


def _detach(command: int, answer: int) -> NoReturn:
    try:
        os.setsid()
        if os.fork() == 0:
            # A signal to all of a job's processes is meant for the command.
            signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {PRINT_NOW})
            signal.signal(PRINT_NOW, lambda *_: _print_and_exit())
            run_session.hand_over(os.getpid())
            os.chdir("/")
            os.write(answer, b"%d" % os.getpid())
            _close_all_but(_STDERR, run_session.descriptor(session()["choices"]))
            _wait_for_end(command)
            _print_and_exit()
    finally:
        os._exit(0)


def _close_all_but(*kept: int) -> None:
    """A pipe or a lock that the command closes must not stay open here."""
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))).difference(kept):
        with contextlib.suppress(OSError):
            os.close(descriptor)


def _wait_for_end(pid: int) -> None:
    try:
        select.select([os.pidfd_open(pid)], [], [])
    except (AttributeError, OSError):  # It has ended already, or this kernel or this build of Python has no pidfd.
        with contextlib.suppress(OSError):
            while Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z":
                time.sleep(_POLL_S)


def _print_and_exit() -> NoReturn:
    signal.signal(PRINT_NOW, signal.SIG_IGN)
    run_session.print_summary(session()["choices"])
    os._exit(0)
