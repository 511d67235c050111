"""Lets a worker read one of the program's own allocations.

The driver can map memory read-only only if it was made by `cuMemCreate`, which PyTorch's is not. So the real memory is
writable in the worker, and lies between two *fences*: unmapped stretches of addresses, where an overrun crashes.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap

import attrs

from .driver import CudaError, Driver, IpcHandle

LAZY_PEER_ACCESS = 1
_PAGE_BYTES, _FILLING_PAGES = 2 << 20, 128
# An offset that was meant for the largest tensor on a card falls short of this.
_FENCE_BYTES = 1 << 40
# The driver aligns its addresses, which leaves this much at most between a mapping and a fence.
_MAX_GAP_BYTES = 64 << 20


@attrs.frozen
class Handle:
    """A place in an allocation of the program's."""

    allocation: bytes
    offset: int


def lend(cuda: Driver, address: int, size: int) -> Handle | None:
    """None for memory that cannot be shared, such as PyTorch's expandable segments."""
    with contextlib.suppress(CudaError):
        start = cuda.make("cuMemGetAddressRange_v2", length := ctypes.c_size_t(), address)
        if address + size <= start + length.value:
            return Handle(bytes(cuda.make("cuIpcGetMemHandle", start)), address - start)
    return None


class Mappings:
    """What one run has mapped in a worker."""

    def __init__(self, cuda: Driver) -> None:
        self._cuda = cuda
        self._undo = contextlib.ExitStack()
        self._opened: dict[bytes, int] = {}

    def borrow(self, handle: Handle) -> int:
        if handle.allocation not in self._opened:
            self._opened[handle.allocation] = self._open_fenced(handle.allocation)
        return self._opened[handle.allocation] + handle.offset

    def close(self) -> None:
        self._undo.close()

    def _open_fenced(self, allocation: bytes) -> int:
        """Linux hands out addresses from the top down, so the three mappings follow each other."""
        cuda = self._cuda
        above = self._fence()
        start: int = cuda.make("cuIpcOpenMemHandle_v2", IpcHandle.from_buffer_copy(allocation), LAZY_PEER_ACCESS)
        self._undo.callback(cuda.cuIpcCloseMemHandle, start)
        below = self._fence() + _FENCE_BYTES
        cuda.cuMemGetAddressRange_v2(None, size := ctypes.c_size_t(), start)
        if not all(0 <= gap <= _MAX_GAP_BYTES for gap in (start - below, above - start - size.value)):
            raise RuntimeError("the driver has mapped it beside other memory")
        if above - below > size.value:
            self._fill(range(below, above))
        return start

    def _fill(self, stretch: range) -> None:
        """Take whatever addresses the driver would still hand out there. It uses up its gaps before it maps more."""
        cuda = self._cuda
        with contextlib.ExitStack() as elsewhere:
            for _ in range(_FILLING_PAGES):
                page = cuda.make("cuMemAlloc_v2", _PAGE_BYTES)
                (self._undo if page in stretch else elsewhere).callback(cuda.cuMemFree_v2, page)

    def _fence(self) -> int:
        """The address of a new stretch that nothing can be mapped into."""
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        size = ctypes.c_size_t(_FENCE_BYTES)
        address: int = libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))
        self._undo.callback(libc.munmap, ctypes.c_void_p(address), size)
        return address
