"""An AMD GPU, as the provider `isolated` drives it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from tunefork import Device, kit

from . import hip
from .architectures import ARCHITECTURES

# For each span, the stream is first held up this long. The host is then ahead, and its time falls into no span.
_LEAD_US = 40
_TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")


@attrs.frozen
class _Bytes:
    """ROCm builds of torch read CUDA's array interface."""

    address: int
    size: int

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"version": 2, "data": (self.address, False), "typestr": "|u1", "shape": (self.size,)}


class HipHardware(kit.Hardware):
    """One AMD card's memory, stream, events and graphs. The caller and its worker each have one."""

    timers = ("events", "graph", "clock", "inductor", "user")
    cold_by_default = True

    def __init__(self, device: Device, with_torch: bool) -> None:
        super().__init__(device, with_torch)
        self._hip = hip.Hip()
        self._hip.get("hipGetDevice")  # This starts the runtime, while a worker has its start environment.
        self._event_pairs: list[tuple[int, int]] = []
        self._usleep = ctypes.CDLL(None).usleep

    @classmethod
    def identity(cls, device: Device) -> str:
        """Its PCI address, which HIP_VISIBLE_DEVICES does not change."""
        address = ctypes.create_string_buffer(64)
        hip.Hip().call("hipDeviceGetPCIBusId", address, len(address), device.index)
        return f"amd-{address.value.decode()}"

    @classmethod
    def start_environment(cls) -> Mapping[str, str]:
        """The cards by UUID. ROCm accepts none that is missing or that partitions share, so nothing is set then."""
        runtime, known = hip.Hip(), _unique_ids()
        indices = range(runtime.get("hipGetDeviceCount"))
        uuids = [runtime.get("hipDeviceGetUuid", index).decode("latin-1").lower() for index in indices]
        if any(known.count(uuid) != 1 for uuid in uuids):
            return {}
        # HIP picks from the cards that the runtime below it has picked.
        return {
            "ROCR_VISIBLE_DEVICES": ",".join(f"GPU-{uuid}" for uuid in uuids),
            "HIP_VISIBLE_DEVICES": ",".join(map(str, indices)),
        }

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        # torch shares this runtime, and so its current device.
        before = self._hip.get("hipGetDevice")
        self._hip.call("hipSetDevice", self.device.index)
        try:
            yield
        finally:
            if self.with_torch:  # A worker has no business with any other device.
                self._hip.call("hipSetDevice", before)

    @property
    def stream(self) -> int:
        return int(_torch().cuda.current_stream(self.device.index).cuda_stream) if self.with_torch else self._own_stream

    @functools.cached_property
    def _own_stream(self) -> int:
        return int(self._hip.get("hipStreamCreate"))

    def allocate(self, size: int) -> int:
        if (address := self._try_to_allocate(size)) is None and self.with_torch:
            _torch().cuda.empty_cache()
            address = self._try_to_allocate(size)
        if address is None:
            raise MemoryError(f"{self.device.place} has no room for {size >> 20} MiB")
        return address

    def _try_to_allocate(self, size: int) -> int | None:
        try:
            return int(self._hip.get("hipMalloc", size or 1))  # For no bytes, HIP gives a null pointer.
        except hip.HipError as error:
            if error.code == hip.ERROR_OUT_OF_MEMORY:
                return None
            raise

    def free(self, address: int) -> None:
        self._hip.call("hipFree", address)

    def free_bytes(self) -> int:
        total = ctypes.c_size_t()
        return int(self._hip.get("hipMemGetInfo", total))

    def handle(self, address: int) -> Any:
        return self._hip.get("hipIpcGetMemHandle", address)

    def open(self, handle: Any) -> int:
        record = hip.MemoryHandle.from_buffer_copy(handle)
        return int(self._hip.get("hipIpcOpenMemHandle", record, hip.IPC_LAZY_PEER_ACCESS))

    def close(self, address: int) -> None:
        self._hip.call("hipIpcCloseMemHandle", address)

    def copy(self, target: int, source: int, size: int) -> None:
        self._hip.call("hipMemcpyDtoDAsync", target, source, size, self.stream)

    def zero(self, address: int, size: int) -> None:
        self._hip.call("hipMemsetD32Async", address, 0, size // 4, self.stream)

    def synchronize(self) -> None:
        try:
            self._hip.call("hipDeviceSynchronize")
        except hip.HipError as error:
            raise kit.Failure("crash", str(error)) from None

    def tensor(self, address: int, size: int) -> Any:
        return _torch().as_tensor(_Bytes(address, size), device=self.device.place)

    def flush(self, size: int) -> None:
        # The timer `inductor` asks for exactly the L2's size, as Inductor does. The others want cold memory.
        if size != self.device.l2_bytes and (architecture := ARCHITECTURES.get(self.device.arch)):
            size = max(size, architecture.infinity_cache_bytes)
        super().flush(size)

    def spans_us(self, prepare: Callable[[], Callable[[], Any]], count: int) -> list[float]:
        runtime, stream = self._hip, self.stream
        self._event_pairs += [(self._event(), self._event()) for _ in range(count - len(self._event_pairs))]
        used = self._event_pairs[:count]
        runtime.call("hipLaunchHostFunc", stream, self._usleep, int((_LEAD_US + self.lead_us) * (count + 1)))
        for before, after in used:
            work = prepare()
            runtime.call("hipEventRecord", before, stream)
            kept = work()  # Freeing it is not to be timed.
            runtime.call("hipEventRecord", after, stream)
            del kept
        self.synchronize()
        return [runtime.get("hipEventElapsedTime", *pair) * 1000 for pair in used]

    def _event(self) -> int:
        # With the fence, each event would write back and invalidate the caches, inside the span.
        return int(self._hip.get("hipEventCreateWithFlags", hip.EVENT_NO_SYSTEM_FENCE))

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        return self._capture_with_torch(work) if self.with_torch else self._capture(work)

    def _capture_with_torch(self, work: Callable[[], object]) -> Callable[[], object]:
        """Only torch can keep the memory that `work` allocates alive for the graph."""
        cuda = _torch().cuda
        with cuda.graph(graph := cuda.CUDAGraph(), capture_error_mode="relaxed"):
            work()
        replay: Callable[[], object] = graph.replay
        return replay

    def _capture(self, work: Callable[[], object]) -> Callable[[], object]:
        runtime, graph = self._hip, ctypes.c_void_p()
        runtime.call("hipStreamBeginCapture", self.stream, hip.CAPTURE_RELAXED)
        try:
            try:
                work()
            finally:
                runtime.call("hipStreamEndCapture", self.stream, graph)
            executable = runtime.get("hipGraphInstantiateWithFlags", graph, 0)
        finally:
            if graph:
                runtime.call("hipGraphDestroy", graph)
        replay = functools.partial(runtime.call, "hipGraphLaunch", executable, self.stream)
        weakref.finalize(replay, runtime.call, "hipGraphExecDestroy", executable).atexit = False
        return replay

    def release(self) -> None:
        super().release()
        while self._event_pairs:
            for event in self._event_pairs.pop():
                self._hip.call("hipEventDestroy", event)


def _torch() -> Any:
    import torch

    return torch


def _unique_ids() -> list[str]:
    """That of each of the host's devices that has one, spelled as in its UUID."""
    numbers = []
    for path in _TOPOLOGY.glob("*/properties"):
        with contextlib.suppress(OSError):  # A container may not read those of other containers' cards.
            numbers += re.findall(r"^unique_id ([1-9]\d*)$", path.read_text(), re.MULTILINE)
    return [f"{int(number):016x}" for number in numbers]
