"""The provider. ROCm builds of PyTorch call an AMD GPU "cuda", so only the vendor tells it from NVIDIA's."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any

import attrs

from tunefork import Device, Diagnosis, Feed, Problem, UsageError, kit

from .architectures import ARCHITECTURES

# The kernel driver's interface, and its counterpart under WSL.
_DRIVER_FILES = ("/dev/kfd", "/dev/dxg")


@attrs.frozen
class Rocm(kit.HardwareProvider):
    """Compiles in a pool of processes while a disposable worker checks and times on an AMD GPU."""

    hardware: str = attrs.field(default=f"{__package__}.hardware:HipHardware", init=False)

    def find_device(self, place: str | None) -> Device | None:
        kind, _, number = (place or "cuda").partition(":")
        if kind != "cuda" or (gpus := _gpus()) is None:
            return None
        index = int(number) if number else gpus.current_device()
        if index >= gpus.device_count():
            return None
        card = gpus.get_device_properties(index)
        arch = card.gcnArchName.partition(":")[0]  # As in "gfx942:sramecc+:xnack-".
        known = ARCHITECTURES.get(arch)
        return Device(
            "cuda",
            card.name,
            index=index,
            vendor="amd",
            arch=arch,
            processors=card.multi_processor_count,
            warp_size=card.warp_size,
            # Older ROCm builds of torch leave it out.
            shared_bytes=getattr(card, "shared_memory_per_block", None) or (known.lds_bytes if known else None),
            l2_bytes=card.L2_cache_size or None,
            memory_bytes=card.total_memory,
        )

    def priority(self, device: Device) -> int | None:
        return 100 if device.kind == "cuda" and device.vendor == "amd" else None

    def capturing(self, device: Device) -> bool:
        return (
            self.priority(device) is not None and (gpus := _gpus()) is not None and gpus.is_current_stream_capturing()
        )

    def synchronize(self, device: Device) -> None:
        if self.priority(device) is not None and (gpus := _gpus()) is not None:
            gpus.synchronize(device.index)

    def open(self, problem: Problem, feed: Feed) -> kit.Bench:
        from .hip import library_path

        if _gpus() is None:
            raise UsageError("provider amd needs an AMD GPU, but PyTorch finds none here: see `tunefork doctor`")
        if self.priority(problem.device) is None:
            raise UsageError(f"provider amd needs arguments on an AMD GPU, but these are on {problem.device.place}")
        library_path()  # It must be known before a worker starts.
        return super().open(problem, feed)

    def diagnose(self) -> Iterable[Diagnosis]:
        from .diagnosis import with_device, without_device

        device = self.find_device(None)
        return without_device(_DRIVER_FILES[0]) if device is None else with_device(device)


def _gpus() -> Any:
    """`torch.cuda`, if it reaches an AMD GPU. On a host with no driver, this does not cost an import of torch."""
    if "torch" not in sys.modules and not any(map(os.path.exists, _DRIVER_FILES)):
        return None
    import torch

    return torch.cuda if torch.version.hip is not None and torch.cuda.is_available() else None
