"""Small kernels for a worker that has no time for a compile: a checksum, a gate, and a part of the cache flush."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator

from tunefork import Device

from .driver import Driver

_THREADS, _BLOCKS_EACH = 256, 8
_LINE_BYTES = 128
_HOST_ALLOC_DEVICEMAP = 2
# A gate opens by itself after this long. Otherwise a host that waits for the device behind it would wait for ever.
_GATE_PATIENCE_NS = 10_000_000

# The checksum is the sum over all 64-bit words of a one-to-one scramble of the word and its position. So a
# change of one word always shows, and any other change is missed once in 2**64. Sums may be taken in any order.
_COMMON = b"""
.visible .entry gate(.param .u64 released, .param .u64 ticket, .param .u64 nanoseconds)
{
    .reg .pred %waiting;
    .reg .u64 %address, %released, %ticket, %span, %start, %now;

    ld.param.u64 %address, [released];
    ld.param.u64 %ticket, [ticket];
    ld.param.u64 %span, [nanoseconds];
    mov.u64 %start, %globaltimer;
AGAIN:
    ld.relaxed.sys.global.u64 %released, [%address];
    mov.u64 %now, %globaltimer;
    sub.u64 %now, %now, %start;
    setp.lt.u64 %waiting, %now, %span;
    setp.lt.and.u64 %waiting, %released, %ticket, %waiting;
    @%waiting bra AGAIN;
    ret;
}

.visible .entry checksum(.param .u64 start, .param .u64 count, .param .u64 total)
{
    .reg .pred %stop;
    .reg .u32 %thread, %block, %width, %blocks, %low, %high;
    .reg .u64 %start, %count, %total, %at, %step, %address, %word, %part, %sum;

    ld.param.u64 %start, [start];
    ld.param.u64 %count, [count];
    ld.param.u64 %total, [total];
    mov.u32 %thread, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %blocks, %nctaid.x;
    cvt.u64.u32 %at, %thread;
    mad.wide.u32 %at, %block, %width, %at;
    mul.wide.u32 %step, %blocks, %width;
    mov.u64 %sum, 0;
NEXT:
    setp.ge.u64 %stop, %at, %count;
    @%stop bra DONE;
    mad.lo.u64 %address, %at, 8, %start;
    ld.global.u64 %word, [%address];
    mad.lo.u64 %word, %at, 0x9E3779B97F4A7C15, %word;
    shr.u64 %part, %word, 32;
    xor.b64 %word, %word, %part;
    mul.lo.u64 %word, %word, 0xD6E8FEB86659FD93;
    shr.u64 %part, %word, 32;
    xor.b64 %word, %word, %part;
    mul.lo.u64 %word, %word, 0xD6E8FEB86659FD93;
    shr.u64 %part, %word, 32;
    xor.b64 %word, %word, %part;
    add.u64 %sum, %sum, %word;
    add.u64 %at, %at, %step;
    bra NEXT;
DONE:
%FOLD
    and.b32 %thread, %thread, 31;
    setp.ne.u32 %stop, %thread, 0;
    @!%stop red.global.add.u64 [%total], %sum;
    ret;
}
""".replace(
    b"%FOLD",
    b"".join(
        b"""
    mov.b64 {%%low, %%high}, %%sum;
    shfl.sync.bfly.b32 %%low, %%low, %d, 31, -1;
    shfl.sync.bfly.b32 %%high, %%high, %d, 31, -1;
    mov.b64 %%part, {%%low, %%high};
    add.u64 %%sum, %%sum, %%part;"""
        % (lanes, lanes)
        for lanes in (16, 8, 4, 2, 1)
    ),
)


_DEMOTE = b"""
.visible .entry demote(.param .u64 start, .param .u64 count)
{
    .reg .pred %stop;
    .reg .u32 %thread, %block, %width;
    .reg .u64 %start, %count, %at, %address;

    ld.param.u64 %start, [start];
    ld.param.u64 %count, [count];
    mov.u32 %thread, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    cvt.u64.u32 %at, %thread;
    mad.wide.u32 %at, %block, %width, %at;
    setp.ge.u64 %stop, %at, %count;
    mad.lo.u64 %address, %at, 128, %start;
    @!%stop applypriority.global.L2::evict_normal [%address], 128;
    ret;
}
"""


def _has_priorities(arch: str) -> bool:
    """Lines in L2 have an eviction priority from Ampere on."""
    return int(arch.removeprefix("sm_")) >= 80


def ptx_for(arch: str) -> bytes:
    if _has_priorities(arch):
        return b".version 7.4\n.target sm_80\n.address_size 64\n" + _COMMON + _DEMOTE
    return b".version 6.3\n.target sm_70\n.address_size 64\n" + _COMMON


class Kernels:
    """The small kernels, loaded into a context, as long as which they last.

    Loading them raises `CudaError` where the driver cannot assemble PTX.
    """

    def __init__(self, cuda: Driver, device: Device) -> None:
        self._cuda, self._blocks = cuda, _BLOCKS_EACH * (device.processors or 1)
        module = cuda.make("cuModuleLoadData", ptx_for(device.arch))
        self._demote = cuda.make("cuModuleGetFunction", module, b"demote") if _has_priorities(device.arch) else None
        self._checksum, self._gate = (cuda.make("cuModuleGetFunction", module, n) for n in (b"checksum", b"gate"))
        # How many gates the host has opened, in memory of its own that the device reads.
        counter = cuda.make("cuMemHostAlloc", 8, _HOST_ALLOC_DEVICEMAP)
        self._released = ctypes.c_uint64.from_address(counter)
        self._released.value, self._released_at = 0, cuda.make("cuMemHostGetDevicePointer_v2", counter, 0)
        self._values = (ctypes.c_uint64 * 3)()
        self._parameters = (ctypes.c_void_p * 3)(*(ctypes.addressof(self._values) + 8 * at for at in range(3)))

    @contextlib.contextmanager
    def holding(self, stream: int) -> Iterator[None]:
        """Keep the device from what the block queues, until the block ends."""
        self._launch_gate(self._released.value + 1, stream)
        try:
            yield
        finally:
            self._released.value += 1

    def idle(self, stream: int) -> None:
        """A launch that does nothing."""
        self._launch_gate(0, stream)

    def _launch_gate(self, ticket: int, stream: int) -> None:
        self._values[:] = [self._released_at, ticket, _GATE_PATIENCE_NS]
        self._cuda.cuLaunchKernel(self._gate, 1, 1, 1, 1, 1, 1, 0, stream, self._parameters, None)

    def demote(self, address: int, size: int, stream: int) -> None:
        """Take back the `evict_last` priority of an allocation's lines, with which they would outlast a flush."""
        if self._demote is not None and (lines := size // _LINE_BYTES):
            self._values[:2] = [address, lines]
            blocks = -(-lines // _THREADS)
            self._cuda.cuLaunchKernel(self._demote, blocks, 1, 1, _THREADS, 1, 1, 0, stream, self._parameters, None)

    def checksum(self, address: int, size: int, total: int, stream: int) -> int:
        """`size` is a multiple of 8, and `total` is the address of 8 bytes of scratch."""
        cuda, result = self._cuda, ctypes.c_uint64()
        self._values[:] = [address, size // 8, total]
        cuda.cuMemsetD32Async(total, 0, 2, stream)
        cuda.cuLaunchKernel(self._checksum, self._blocks, 1, 1, _THREADS, 1, 1, 0, stream, self._parameters, None)
        # A copy to pageable memory is over when this returns.
        cuda.cuMemcpyDtoHAsync_v2(ctypes.byref(result), total, 8, stream)
        return result.value
