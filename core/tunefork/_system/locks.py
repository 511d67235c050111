"""A lock among threads and processes that dies with its holder."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import math
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

_LONGEST_PAUSE_S = 0.05
# These are POSIX locks. Those of flock(), which filelock uses, pass to forked children and so can outlive the holder.
# A POSIX lock belongs to the whole process, so its threads take turns here before they even open the file.
# They go by its name alone, as two paths may lead to one file.
_HOLDERS: dict[tuple[int, str], int] = {}


@contextlib.contextmanager
def locked(path: Path, *, timeout_s: float = math.inf) -> Iterator[None]:
    """Hold the lock of a file, which is made if need be. Raises `TimeoutError`, or another `OSError`."""
    claim = (os.getpid(), path.name)
    pauses = _pauses(path, timeout_s)
    if _HOLDERS.get(claim) == (thread := threading.get_ident()):
        raise OSError(errno.EDEADLK, "this thread already holds the lock")
    while _HOLDERS.setdefault(claim, thread) != thread:
        next(pauses)
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            while not _try_lock(fd):
                next(pauses)
            yield
        finally:
            os.close(fd)
    finally:
        del _HOLDERS[claim]


def is_claimed(path: Path) -> bool:
    """Whether another thread of this process holds the lock, or is the next of them to get it."""
    return _HOLDERS.get((os.getpid(), path.name)) not in (None, threading.get_ident())


def _try_lock(fd: int) -> bool:
    try:
        fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EAGAIN):
            raise
        return False
    return True


def _pauses(path: Path, timeout_s: float) -> Iterator[None]:
    started = time.monotonic()
    while (waited_s := time.monotonic() - started) < timeout_s:
        time.sleep(min(_LONGEST_PAUSE_S, 0.0002 + waited_s / 20))
        yield
    raise TimeoutError(f"{path} is still locked after {timeout_s:g} s")
