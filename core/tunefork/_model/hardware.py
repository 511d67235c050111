"""The few operations in which one kind of device differs from another. Memory is handled as plain addresses."""

from __future__ import annotations

import contextlib
import gc
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from .device import Device

# Puts memory back as it was, outside the timed span, and returns the call to time.
Prepare = Callable[[], Callable[[], Any]]


class Hardware(ABC):
    """A device, as one process sees it. The provider `isolated` makes one in the caller and one in its worker.

    The worker imports the class's module, so that must not import torch at the top. `with_torch` is False in the
    worker of a program that is `torch_free`.
    """

    timers: ClassVar[tuple[str, ...]] = ("clock", "inductor", "user")
    """The shipped timers that it supports, the default first. "events" needs `spans_us`, and "graph" `capture` too.

    Another plugin's timer need not be listed, unless it is to be the default.
    """
    cold_by_default: ClassVar[bool] = False
    """Whether the cache is flushed before each sample."""
    lead_us = 0.0
    """The host's time to queue the call that `spans_us` is about to time, where that is known and is not to count."""

    def __init__(self, device: Device, with_torch: bool) -> None:
        self.device, self.with_torch = device, with_torch
        self._blocks: dict[str, tuple[int, int]] = {}
        self._owned: list[int] = []

    @classmethod
    def identity(cls, device: Device) -> str | None:
        """A name that all processes of the host give the device, so that they take turns. With None they do not."""
        return None

    @classmethod
    def start_environment(cls) -> Mapping[str, str]:
        """Variables under which a new process numbers the devices as this one does.

        A driver reads such variables once, and the program may have changed them since. A worker has these while it
        makes its `Hardware`, which must therefore start the driver.
        """
        return {}

    def current(self) -> contextlib.AbstractContextManager[object]:
        """All other methods are called inside this."""
        return contextlib.nullcontext()

    @property
    def stream(self) -> int:
        """The queue that all work goes to, as the kernel's launcher takes it."""
        return 0

    @abstractmethod
    def allocate(self, size: int) -> int:
        """Memory that `handle` can share. Raises MemoryError if there is not enough."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def handle(self, address: int) -> Any:
        """What another process passes to `open` to see an allocation."""

    @abstractmethod
    def open(self, handle: Any) -> int:
        """The address here of another process's allocation, until `close`."""

    @abstractmethod
    def close(self, address: int) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int) -> None:
        """In order with the stream's other work."""

    @abstractmethod
    def zero(self, address: int, size: int) -> None:
        """Likewise, for a multiple of 4 bytes."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work. Raises a `crash` Failure if the device is beyond use in this process."""

    @abstractmethod
    def tensor(self, address: int, size: int) -> Any:
        """Memory as a torch tensor of bytes, which does not own it."""

    def spans_us(self, prepare: Prepare, count: int) -> list[float]:
        """Time so many calls by the device's own clock. Each `prepare()` lies outside the span, and gives the call."""
        return self.clock_spans_us(prepare, count)

    def spans_off_stream(self, prepare: Prepare, captured: bool) -> Callable[[Prepare, int], list[float]] | None:
        """What to use in place of `spans_us` for a call that puts work on other streams. None for any other call.

        With `captured`, any work counts as such that `capture` would leave out of its graph.
        """
        return None

    def clock_spans_us(self, prepare: Prepare, count: int) -> list[float]:
        """The same by the system's clock."""
        spans = []
        collecting = gc.isenabled()
        gc.disable()
        try:
            for _ in range(count):
                call = prepare()
                self.synchronize()
                started = time.perf_counter_ns()
                output = call()  # Kept, so that freeing it is not timed.
                self.synchronize()
                spans.append((time.perf_counter_ns() - started) / 1000)
                del output
        finally:
            if collecting:
                gc.enable()
        return spans

    def checksum(self, address: int, size: int) -> int | None:
        """A hash of at least 64 bits over a multiple of 8 bytes. With one, most checks never leave the worker.

        Equal hashes are taken for equal memory, so a plain sum will not do: each word's position must count.
        """
        return None

    def capture(self, work: Callable[[], object]) -> Callable[[], object]:
        """Record `work` as a graph, and return what replays it."""
        raise NotImplementedError

    def flush(self, size: int) -> None:
        """Push data out of the cache by writing `size` bytes, or as many as fit."""
        name = f"flush {size}"
        if name not in self._blocks:
            self.scratch(name, max(4096, min(size, self.free_bytes() // 2) // 4096 * 4096))
        self.zero(*self._blocks[name])

    def scratch(self, name: str, size: int) -> int:
        """A block that lasts until `release`. One that is outgrown stays too, as a graph may point to it."""
        if self._blocks.get(name, (0, -1))[1] < size:
            self._owned.append(self.allocate(size))
            self._blocks[name] = (self._owned[-1], size)
        return self._blocks[name][0]

    def release(self) -> None:
        """Give back what a run has used. The object may serve another."""
        self._blocks.clear()
        while self._owned:
            self.free(self._owned.pop())


Sampler = Callable[[int], list[float]]
"""Takes so many samples of one call, and gives their times in microseconds."""


class Timer(ABC):
    """A way to time a call on a device. It is made in the caller's process, and pickled to the timing worker."""

    def for_hardware(self, hardware: type[Hardware]) -> Timer:
        """This timer, with any option that depends on the hardware filled in. Raise `UsageError` if it cannot work."""
        return self

    @abstractmethod
    def sampler(self, hardware: Hardware, prepare: Prepare) -> Sampler:
        """The sampler of one config. Call `prepare()` before each run and outside its span, and time what it gives."""
