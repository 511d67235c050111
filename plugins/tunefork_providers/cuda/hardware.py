"""An NVIDIA GPU as a device. Shared memory is a plain driver allocation, as IPC fails on some of torch's."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tunefork import Device
from tunefork.kit import Failure, LendingHardware

from .driver import CAPTURE_RELAXED, OUT_OF_MEMORY, CudaError, Driver, IpcHandle
from .loans import LAZY_PEER_ACCESS, Mappings, lend
from .ptx import Kernels
from .streams import AllStreams, Prepare

if TYPE_CHECKING:
    import torch

_STACK_SIZE, _DEFAULT_STACK_BYTES = 0, 1024
# For a head start, the stream sleeps this long for each sample before a batch.
_SLEEP_US = 40
# What a call and the wait for it take on the host, at most.
_HOST_US = 100
# On an H200, kernels take the same time after a flush of anything from 1 to 4 times the size of L2.
_MAX_FLUSH_TIMES_L2 = 1.5


class CudaHardware(LendingHardware):
    """One card's memory, stream, events and graphs, in its primary context. The caller and its worker each have one."""

    timers = ("events", "graph", "clock", "inductor", "user")
    cold_by_default = True

    def __init__(self, device: Device, with_torch: bool) -> None:
        super().__init__(device, with_torch)
        self._cuda = Driver()
        self._context = self._cuda.make("cuDevicePrimaryCtxRetain", self._cuda.make("cuDeviceGet", device.index))
        self._events: list[int] = []
        self._sleep = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p)
        self._stream = 0
        # A gate is of no use where the host waits for the device: in a Python function, or after every launch.
        self._gated = not with_torch and os.environ.get("CUDA_LAUNCH_BLOCKING") != "1"
        self._opened: dict[int, int] = {}
        if not with_torch:
            with self.current():
                self._stream = self._cuda.make("cuStreamCreate", 0)

    @classmethod
    def identity(cls, device: Device) -> str:
        import torch

        card: Any = torch.cuda.get_device_properties(device.index)
        return str(card.uuid)

    @classmethod
    def start_environment(cls) -> Mapping[str, str]:
        return {"CUDA_VISIBLE_DEVICES": ",".join(Driver().visible_devices())}

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with sys.modules["torch"].cuda.device(self.device.index) if self.with_torch else contextlib.nullcontext():
            self._cuda.cuCtxPushCurrent_v2(self._context)
            try:
                yield
            finally:
                with contextlib.suppress(CudaError):
                    self._cuda.make("cuCtxPopCurrent_v2")

    @property
    def stream(self) -> int:
        if not self.with_torch:
            return self._stream
        import torch

        return int(torch.cuda.current_stream().cuda_stream)

    def allocate(self, size: int) -> int:
        if self.with_torch and size > self.free_bytes():
            import torch

            torch.cuda.empty_cache()
        try:
            return int(self._cuda.make("cuMemAlloc_v2", max(size, 1)))
        except CudaError as error:
            if error.code != OUT_OF_MEMORY:
                raise
            raise MemoryError(f"{size >> 20} MiB are not free on {self.device.place}") from None

    def free(self, address: int) -> None:
        with self._cuda.beside_captures():  # The garbage collector may call this at any time.
            self._cuda.cuMemFree_v2(address)

    def free_bytes(self) -> int:
        return int(self._cuda.make("cuMemGetInfo_v2", ctypes.c_size_t()))

    def handle(self, address: int) -> Any:
        return bytes(self._cuda.make("cuIpcGetMemHandle", address))

    def open(self, handle: Any) -> int:
        address = int(self._cuda.make("cuIpcOpenMemHandle_v2", IpcHandle.from_buffer_copy(handle), LAZY_PEER_ACCESS))
        self._cuda.cuMemGetAddressRange_v2(None, size := ctypes.c_size_t(), address)
        self._opened[address] = size.value
        return address

    def close(self, address: int) -> None:
        self._opened.pop(address, None)
        self._cuda.cuIpcCloseMemHandle(address)

    def lend(self, address: int, size: int) -> Any | None:
        return lend(self._cuda, address, size)

    def borrow(self, handle: Any) -> int:
        return self._mappings.borrow(handle)

    @functools.cached_property
    def _mappings(self) -> Mappings:
        return Mappings(self._cuda)

    def copy(self, target: int, source: int, size: int) -> None:
        self._cuda.cuMemcpyDtoDAsync_v2(target, source, size, self.stream)

    def zero(self, address: int, size: int) -> None:
        self._cuda.cuMemsetD32Async(address, 0, size // 4, self.stream)

    def synchronize(self) -> None:
        try:
            self._cuda.cuCtxSynchronize()
        except CudaError as error:
            raise Failure("crash", str(error)) from None

    def flush(self, size: int) -> None:
        if (kernels := self._kernels) is not None:
            for address, opened_bytes in self._opened.items():
                kernels.demote(address, opened_bytes, self.stream)
        if self.device.l2_bytes:
            size = min(size, int(_MAX_FLUSH_TIMES_L2 * self.device.l2_bytes))
        super().flush(size)

    def checksum(self, address: int, size: int) -> int | None:
        if self._kernels is None:
            return None
        return self._kernels.checksum(address, size, self.scratch("checksum", 8), self.stream)

    @functools.cached_property
    def _kernels(self) -> Kernels | None:
        # In the caller's process, which opens no memory, each run would leave a module behind.
        with contextlib.suppress(CudaError):
            return None if self.with_torch and not self._opened else Kernels(self._cuda, self.device)
        return None

    def tensor(self, address: int, size: int) -> torch.Tensor:
        import torch

        interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device=self.device.place)

    def spans_us(self, prepare: Callable[[], Callable[[], Any]], count: int) -> list[float]:
        while len(self._events) < 2 * count:
            self._events.append(self._cuda.make("cuEventCreate", 0))
        cuda, stream, kernels = self._cuda, self.stream, self._kernels
        # A launch must be queued before it is due, or its host time would count. So each sample waits behind a gate
        # until all of it is queued, or failing that the batch gets a head start.
        if (gate := kernels if self._gated else None) is None:
            cuda.cuLaunchHostFunc(stream, self._sleep, int((_SLEEP_US + self.lead_us) * (count + 1)))
        pairs = list(zip(self._events[0 : 2 * count : 2], self._events[1 : 2 * count : 2], strict=True))
        for number, (start, end) in enumerate(pairs):
            # Every other launch of a stream costs 0.6 us more. Without this, a whole batch could be on one side.
            if number % 2 and kernels is not None:
                kernels.idle(stream)
            with gate.holding(stream) if gate else contextlib.nullcontext():
                call = prepare()
                cuda.cuEventRecord(start, stream)
                output = call()
                cuda.cuEventRecord(end, stream)
            del output
        self.synchronize()
        return [1000 * cuda.make("cuEventElapsedTime", start, end) for start, end in pairs]

    def spans_off_stream(self, prepare: Prepare, captured: bool) -> Callable[[Prepare, int], list[float]] | None:
        if not self.with_torch:  # A kernel is launched on the stream that it is given.
            return None
        if not hasattr(self._cuda, "cuCtxRecordEvent"):  # Before CUDA 12.5, only the host can wait for all streams.
            return self.clock_spans_us if self._outlasts_its_stream(prepare, captured) else None
        # The timer's own runs meet the same error, and decide what it means.
        with contextlib.suppress(Exception), self._as_in_a_graph(captured):
            return self._all_streams.spans_us if self._all_streams.are_used_by(prepare) else None
        return None

    def _outlasts_its_stream(self, prepare: Prepare, captured: bool) -> bool:
        with contextlib.suppress(Exception), self._as_in_a_graph(captured):
            return min(self.clock_spans_us(prepare, 2)) > 2 * min(self.spans_us(prepare, 2)) + _HOST_US
        return False

    def _as_in_a_graph(self, captured: bool) -> contextlib.AbstractContextManager[object]:
        """A capture makes another stream the current one, which code that names the default stream does not follow."""
        import torch

        self.synchronize()
        return torch.cuda.stream(self._other_stream) if captured else contextlib.nullcontext()

    @functools.cached_property
    def _other_stream(self) -> Any:
        return sys.modules["torch"].cuda.Stream(self.device.index)

    @functools.cached_property
    def _all_streams(self) -> AllStreams:
        return AllStreams(self, self._cuda, self._context)

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        if self.with_torch:
            import torch

            recorded = torch.cuda.CUDAGraph()
            with torch.cuda.graph(recorded, capture_error_mode="relaxed"):
                work()
            return recorded.replay
        cuda = self._cuda
        cuda.cuStreamBeginCapture_v2(self._stream, CAPTURE_RELAXED)
        graph = ctypes.c_void_p()
        try:
            work()
        finally:
            cuda.cuStreamEndCapture(self._stream, graph)
        runnable = cuda.make("cuGraphInstantiateWithFlags", graph, 0)
        cuda.cuGraphDestroy(graph)

        def replay() -> None:
            cuda.cuGraphLaunch(runnable, self._stream)

        weakref.finalize(replay, cuda.cuGraphExecDestroy, runnable)
        return replay

    def release(self) -> None:
        super().release()
        for name in ("_all_streams", "_mappings"):
            if (part := vars(self).pop(name, None)) is not None:
                part.close()
        while self._events:
            self._cuda.cuEventDestroy_v2(self._events.pop())
        if not self.with_torch:
            # One candidate that spills makes the driver reserve local memory for every thread the card can hold.
            self._cuda.cuCtxSetLimit(_STACK_SIZE, _DEFAULT_STACK_BYTES)
