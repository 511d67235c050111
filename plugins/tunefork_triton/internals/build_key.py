"""Triton's hash of its own 400 MB, which every compile needs. It takes as long as a compile does."""

from __future__ import annotations

import contextlib
import functools
import importlib
import mmap
import os
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import triton

_Span = Callable[[], contextlib.AbstractContextManager[None]]

_HOME = importlib.import_module("triton.runtime.cache")
if not hasattr(_HOME, "triton_key"):  # Before 3.5.
    _HOME = importlib.import_module("triton.compiler.compiler")


class BuildKey:
    """The hash, and a stamp of the files that it was made from. Threads that ask at once work it out only once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._key: str | None = None
        self._began, self._hashing = threading.Event(), False

    def is_pending(self) -> bool:
        """Whether another thread is hashing Triton's library, which leaves the interpreter free for other work.

        That thread is started if need be. It first reads many small files, and Python code on this thread would slow
        each read, so this waits.
        """
        if not self._began.is_set() and not self._lock.locked():
            threading.Thread(target=self.work_out, name="tunefork-warm-up", daemon=True).start()
        self._began.wait()
        return self._hashing

    def work_out(self) -> None:
        with contextlib.suppress(Exception):  # The first launch meets the same error, and reports it.
            self.get()

    def get(self) -> tuple[str, str]:
        with self._lock:
            if self._key is None:
                try:
                    self._key = _triton_key(self._while_hashing)
                finally:
                    self._began.set()
            return self._key, _stamp()

    @contextlib.contextmanager
    def _while_hashing(self) -> Iterator[None]:
        self._hashing = True
        self._began.set()
        try:
            yield
        finally:
            self._hashing = False


def adopt(key: str, stamp: str) -> None:
    """Take over the caller's hash. It works it out while workers start, so they need not spend as long again."""
    if stamp == _stamp():
        vars(_HOME)["triton_key"] = lambda: key


def _triton_key(while_hashing: _Span) -> str:
    vars(_HOME)["open"] = functools.partial(_open, while_hashing)  # A name in the module hides the built-in one.
    try:
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # It reads in another way.
            return str(_HOME.triton_key())
    finally:
        vars(_HOME).pop("open", None)
    return str(_HOME.triton_key())


def _open(while_hashing: _Span, path: Any, *args: Any, **kwargs: Any) -> Any:
    """Triton reads its library by the megabyte. On a thread, each read would wait 5 ms for a busy interpreter."""
    file = open(path, *args, **kwargs)  # noqa: SIM115
    if os.path.basename(str(path)).startswith("libtriton."):
        with contextlib.suppress(OSError, ValueError):
            return _in_one_piece(file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), while_hashing)
    return file


@contextlib.contextmanager
def _in_one_piece(file: Any, content: mmap.mmap, while_hashing: _Span) -> Iterator[Any]:
    pieces = iter([content])
    with file, content, while_hashing():
        yield types.SimpleNamespace(read=lambda size=-1: next(pieces, b""))


@functools.cache
def _stamp() -> str:
    library = importlib.import_module("triton._C.libtriton").__file__ or ""
    status = os.stat(library)
    return f"{triton.__version__} {library} {status.st_size} {status.st_mtime_ns}"
