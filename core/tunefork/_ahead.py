"""`tunefork.compile_ahead`: a pass on throwaway data that learns which kernels are to come."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ._adapters import Adapter
from ._registry import installed

# It holds for all threads, as PyTorch runs a backward pass on its own.
_OPEN: list[object] = []


def in_throwaway_pass() -> bool:
    return bool(_OPEN)


@contextlib.contextmanager
def compile_ahead() -> Iterator[None]:
    """In this block, Triton kernels are not launched. What their real calls will need starts to compile instead.

    Run one step in it, on data that you throw away: whatever a kernel should have written is left as it was. Nothing
    is tuned or stored. The compiles go on in the background after the block, on all cores and across kernels.
    """
    with contextlib.ExitStack() as stack:
        _OPEN.append(stack)
        stack.callback(_OPEN.remove, stack)
        for adapter in installed(Adapter).values():
            stack.enter_context(adapter.withhold_launches())
        yield
