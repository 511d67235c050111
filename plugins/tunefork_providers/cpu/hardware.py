"""The CPU as a device. Memory is shared through anonymous files, which vanish with their owner."""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import os
import sys
from typing import TYPE_CHECKING, Any

from tunefork import Device
from tunefork.kit import Hardware

if TYPE_CHECKING:
    import torch


class CpuHardware(Hardware):
    """The host's memory and clock. The caller and its worker each have one, and map the same anonymous files."""

    def __init__(self, device: Device, with_torch: bool) -> None:
        super().__init__(device, with_torch)
        self._maps: dict[int, tuple[mmap.mmap, int]] = {}

    def allocate(self, size: int) -> int:
        if size > self.free_bytes():
            raise MemoryError(f"{size >> 20} MiB are not free")
        fd = os.memfd_create("tunefork-arguments")
        os.ftruncate(fd, max(size, 1))
        return self._map(fd)

    def free(self, address: int) -> None:
        memory, fd = self._maps.pop(address)
        memory.close()
        os.close(fd)

    def free_bytes(self) -> int:
        with open("/proc/meminfo") as lines:
            return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("MemAvailable")), sys.maxsize)

    def handle(self, address: int) -> Any:
        return f"/proc/{os.getpid()}/fd/{self._maps[address][1]}"

    def open(self, handle: Any) -> int:
        return self._map(os.open(handle, os.O_RDWR))

    def close(self, address: int) -> None:
        self.free(address)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def zero(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def synchronize(self) -> None:
        # A function may reach a GPU through tensors that are not among its arguments.
        if (torch := sys.modules.get("torch")) is not None and torch.cuda.is_initialized():
            torch.cuda.synchronize()

    def checksum(self, address: int, size: int) -> int | None:
        return int.from_bytes(hashlib.sha256((ctypes.c_ubyte * size).from_address(address)).digest(), "little")

    def tensor(self, address: int, size: int) -> torch.Tensor:
        import torch

        return torch.frombuffer((ctypes.c_ubyte * size).from_address(address), dtype=torch.uint8)

    def _map(self, fd: int) -> int:
        memory = mmap.mmap(fd, 0)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        self._maps[address] = (memory, fd)
        return address
