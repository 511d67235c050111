"""Keeps tunefork's own work from breaking a graph capture that the program has under way."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any


def is_capturing() -> bool:
    """Whether this thread is recording a graph on PyTorch's current stream."""
    cuda: Any = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


@contextlib.contextmanager
def sparing_captures() -> Iterator[None]:
    """During a capture, the block sets off no garbage collection.

    Collecting a graph or a loaded kernel that the program has dropped would end the capture. Reading the store makes
    so many objects that it would bring a collection about.
    """
    if not (gc.isenabled() and is_capturing()):
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
