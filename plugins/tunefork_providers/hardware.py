"""The few operations in which one kind of device differs from another. Memory is handled as plain addresses."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from tunefork import Device

if TYPE_CHECKING:
    import torch

# Puts memory back as it was, outside the timed span, and returns the call to time.
Prepare = Callable[[], Callable[[], Any]]


class Hardware(ABC):
    """A device, as one process sees it."""

    timers: ClassVar[tuple[str, ...]]
    """The timers that it supports, the default first."""
    cold_by_default: ClassVar[bool]

    def __init__(self, device: Device, with_torch: bool) -> None:
        self.device, self.with_torch = device, with_torch
        self._blocks: dict[str, tuple[int, int]] = {}
        self._owned: list[int] = []

    def current(self) -> contextlib.AbstractContextManager[object]:
        """All other methods are called inside this."""
        return contextlib.nullcontext()

    @property
    def stream(self) -> int:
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
    def open(self, handle: Any) -> int: ...

    @abstractmethod
    def close(self, address: int) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int) -> None: ...

    @abstractmethod
    def zero(self, address: int, size: int) -> None: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work. Raises a `crash` Failure if the device is beyond use in this process."""

    @abstractmethod
    def tensor(self, address: int, size: int) -> torch.Tensor:
        """Memory as a tensor of bytes, which does not own it."""

    @abstractmethod
    def spans_us(self, prepare: Prepare, count: int) -> list[float]:
        """Time calls by the device's own clock."""

    def checksum(self, address: int, size: int) -> int | None:
        """A hash of at least 64 bits over a multiple of 8 bytes. With one, most checks never leave the worker."""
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
        self._blocks.clear()
        while self._owned:
            self.free(self._owned.pop())
