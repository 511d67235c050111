"""`tunefork.compile_ahead`: a dry pass, which launches nothing and learns which kernels are to come."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

from .._model.problem import Adapter
from .._plugins.registry import installed


class _Passes:
    """The dry passes that are open in this process. Launches are intercepted until the last of them has ended.

    They hold for all threads, as PyTorch runs a backward pass on a thread of its own.
    """

    def __init__(self) -> None:
        self.open: set[object] = set()
        self._lock, self._intercepting = threading.Lock(), contextlib.ExitStack()

    def begin(self, token: object) -> None:
        with self._lock:
            if not self.open:
                with contextlib.ExitStack() as stack:
                    for adapter in installed(Adapter).values():
                        stack.enter_context(adapter.withhold_launches())
                    self._intercepting = stack.pop_all()
            self.open.add(token)

    def end(self, token: object) -> None:
        with self._lock:
            self.open.discard(token)
            if not self.open:
                self._intercepting.close()

    def forget(self) -> None:
        """A forked child, such as a data loader's worker, would never come to the end of the block."""
        self.open, self._lock = set(), threading.Lock()
        self._intercepting.close()


_PASSES = _Passes()
os.register_at_fork(after_in_child=_PASSES.forget)


def in_dry_pass() -> bool:
    return bool(_PASSES.open)


@contextlib.contextmanager
def compile_ahead() -> Iterator[None]:
    """In this block, Triton kernels are not launched. What their real calls will need starts to compile instead.

    Run one step in it, on data that you throw away: whatever a kernel should have written is left as it was. Nothing
    is tuned or stored. The compiles go on in the background after the block, on all cores and across kernels.
    """
    token = object()
    _PASSES.begin(token)
    try:
        yield
    finally:
        _PASSES.end(token)
