"""What `tunefork doctor` asks of an NVIDIA GPU."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import Any

from tunefork import Device, Diagnosis, TuneforkError, kit

from .driver import CudaError
from .hardware import CudaHardware

# A second context, the flush buffer, and small arguments.
_NEEDED_BYTES = 1 << 30


def why_no_card() -> Diagnosis:
    import torch

    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        fix = "install it, or start the container with --gpus; with no card, TRITON_INTERPRET=1 runs kernels on the CPU"
        return Diagnosis("warning", "GPU", "there is no NVIDIA driver, so provider cuda is idle", fix)
    if torch.version.cuda is None:
        finding = f"there is an NVIDIA driver, but PyTorch {torch.__version__} is built without CUDA"
        return Diagnosis("error", "GPU", finding, "install a CUDA build of PyTorch")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return Diagnosis("warning", "GPU", f"CUDA_VISIBLE_DEVICES={visible} leaves no card", "unset or correct it")
    fix = f"run nvidia-smi: it must list a card, and a CUDA version of {torch.version.cuda} or later"
    return Diagnosis("error", "GPU", "PyTorch finds no card behind the NVIDIA driver", fix)


def diagnose_card(device: Device) -> Iterator[Diagnosis]:
    hardware = CudaHardware(device, True)
    with hardware.current(), contextlib.ExitStack() as stack:
        free_bytes = hardware.free_bytes()
        yield Diagnosis("ok", "GPU", f"{device.name} ({device.arch}), {free_bytes / 2**30:.1f} GiB free")
        if free_bytes < _NEEDED_BYTES:
            yield Diagnosis("warning", "GPU", "there is little room for a worker", "end other programs on the card")
        try:
            address = hardware.allocate(1 << 20)
            stack.callback(hardware.free, address)
            worker = kit.Worker(f"{__name__}:Guest", device, start_environment=hardware.start_environment())
            stack.callback(worker.close)
            has_kernels = worker.call("visit", hardware.handle(address), timeout_s=60)
        except (TuneforkError, kit.Failure, CudaError, MemoryError) as error:
            finding = f"a worker cannot share the card, so candidates would run in your process: {error}"
            yield Diagnosis("warning", "GPU", finding, "the card's compute mode must be Default, and CUDA IPC allowed")
            return
    yield Diagnosis("ok", "GPU", "a worker can share its memory")
    if not has_kernels:
        fix = "make the driver's libnvidia-ptxjitcompiler visible, and unset CUDA_DISABLE_PTX_JIT"
        yield Diagnosis("warning", "GPU", "the driver cannot assemble PTX, so checks and samples are slower", fix)


class Guest:
    """The service of a trial worker, which shows whether another process can open the card's memory."""

    def __init__(self, device: Device) -> None:
        self._hardware = CudaHardware(device, False)

    def visit(self, handle: Any) -> bool:
        with self._hardware.current():
            return self._hardware.checksum(self._hardware.open(handle), 8) is not None
