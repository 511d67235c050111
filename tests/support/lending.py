"""A CPU with little free memory that can lend a file's mapping, as a GPU lends an allocation."""

import mmap
import os

from tunefork.kit import LendingHardware
from tunefork_providers.cpu.hardware import CpuHardware

PROVIDER = "isolated:hardware=support.lending:LendingCpu"
_FILES = {}


def lendable(values):
    """A copy of a tensor, in memory that `LendingCpu` can lend."""
    import torch

    os.ftruncate(fd := os.memfd_create("lendable"), values.nbytes)
    tensor = torch.frombuffer(mmap.mmap(fd, 0), dtype=values.dtype).copy_(values)
    _FILES[tensor.data_ptr()] = f"/proc/{os.getpid()}/fd/{fd}"
    return tensor


class LendingCpu(CpuHardware, LendingHardware):
    def free_bytes(self):
        return 2 << 20

    def lend(self, address, size):
        return _FILES.get(address)

    def borrow(self, handle):
        return self.open(handle)
