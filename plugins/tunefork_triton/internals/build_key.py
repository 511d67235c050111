"""Triton's hash of its own 400 MB, which every compile needs. It takes as long as a compile does."""

from __future__ import annotations

import contextlib
import functools
import importlib
import mmap
import os
import threading
import types
from collections.abc import Iterator
from typing import Any

import triton

_HOME = importlib.import_module("triton.runtime.cache")
if not hasattr(_HOME, "triton_key"):  # Before 3.5.
    _HOME = importlib.import_module("triton.compiler.compiler")


class BuildKey:
    """The hash, and a stamp of the files that it was made from. Threads that ask at once work it out only once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._key: str | None = None

    def get(self) -> tuple[str, str]:
        with self._lock:
            if self._key is None:
                self._key = _triton_key()
            return self._key, _stamp()


def adopt(key: str, stamp: str) -> None:
    """Take over the caller's hash. It works it out while workers start, so they need not spend as long again."""
    if stamp == _stamp():
        vars(_HOME)["triton_key"] = lambda: key


def _triton_key() -> str:
    vars(_HOME)["open"] = _open  # A name in the module hides the built-in one.
    try:
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # It reads in another way.
            return str(_HOME.triton_key())
    finally:
        vars(_HOME).pop("open", None)
    return str(_HOME.triton_key())


def _open(path: Any, *args: Any, **kwargs: Any) -> Any:
    """Triton reads its library by the megabyte. On a thread, each read would wait 5 ms for a busy interpreter."""
    file = open(path, *args, **kwargs)  # noqa: SIM115
    if os.path.basename(str(path)).startswith("libtriton."):
        with contextlib.suppress(OSError, ValueError):
            return _in_one_piece(file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return file


@contextlib.contextmanager
def _in_one_piece(file: Any, content: mmap.mmap) -> Iterator[Any]:
    pieces = iter([content])
    with file, content:
        yield types.SimpleNamespace(read=lambda size=-1: next(pieces, b""))


@functools.cache
def _stamp() -> str:
    library = importlib.import_module("triton._C.libtriton").__file__ or ""
    status = os.stat(library)
    return f"{triton.__version__} {library} {status.st_size} {status.st_mtime_ns}"
