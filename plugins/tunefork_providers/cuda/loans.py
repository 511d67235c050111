"""Lets a worker read one of the program's own allocations, and makes the read-only zeros that stand in for it.

The driver can map memory read-only only if it was made by `cuMemCreate`, which PyTorch's is not. So the real memory is
writable in the worker, and lies between two *fences*: unmapped stretches of addresses, where an overrun crashes.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap

import attrs

from .driver import Access, Allocation, CudaError, Driver, IpcHandle, Location

LAZY_PEER_ACCESS = 1
_ON_DEVICE = _PINNED = 1
_READ, _READ_WRITE = 1, 3
_PAGE_BYTES = 2 << 20
# The zeros are one piece of this size, mapped over and over.
_PIECE_BYTES = 128 << 20
# An offset of 32 bits reaches 32 GiB, in elements of 8 bytes.
_FENCE_BYTES = 64 << 30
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

    def __init__(self, cuda: Driver, device_index: int) -> None:
        self._cuda, self._location = cuda, Location(_ON_DEVICE, device_index)
        self._undo = contextlib.ExitStack()
        self._opened: dict[bytes, int] = {}

    def borrow(self, handle: Handle) -> int:
        if handle.allocation not in self._opened:
            self._opened[handle.allocation] = self._open_fenced(handle.allocation)
        return self._opened[handle.allocation] + handle.offset

    def read_only(self, size: int) -> int:
        cuda, undo = self._cuda, self._undo
        size += -size % _PIECE_BYTES
        start: int = cuda.make("cuMemAddressReserve", size, 0, 0, 0)
        undo.callback(cuda.cuMemAddressFree, start, size)
        piece = cuda.make("cuMemCreate", _PIECE_BYTES, Allocation(_PINNED, 0, self._location), 0)
        undo.callback(cuda.cuMemRelease, piece)
        for address in range(start, start + size, _PIECE_BYTES):
            cuda.cuMemMap(address, _PIECE_BYTES, 0, piece, 0)
            undo.callback(cuda.cuMemUnmap, address, _PIECE_BYTES)
        cuda.cuMemSetAccess(start, _PIECE_BYTES, Access(self._location, _READ_WRITE), 1)
        cuda.cuMemsetD32Async(start, 0, _PIECE_BYTES // 4, None)
        cuda.cuCtxSynchronize()
        cuda.cuMemSetAccess(start, size, Access(self._location, _READ), 1)
        return start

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
        # Whatever the driver could still put between the fences is taken here, and never used.
        for _ in range(2 * _MAX_GAP_BYTES // _PAGE_BYTES):
            self._undo.callback(cuda.cuMemFree_v2, cuda.make("cuMemAlloc_v2", _PAGE_BYTES))
        return start

    def _fence(self) -> int:
        """The address of a new stretch that nothing can be mapped into."""
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        size = ctypes.c_size_t(_FENCE_BYTES)
        address: int = libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, ctypes.c_long(0))
        self._undo.callback(libc.munmap, ctypes.c_void_p(address), size)
        return address
