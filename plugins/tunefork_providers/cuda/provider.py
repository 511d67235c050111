"""Finds NVIDIA GPUs through PyTorch, and names the hardware that the kit's isolated bench runs on."""

import ctypes
from collections.abc import Iterable
from typing import Any

import attrs

from tunefork import Device, Diagnosis, Feed, Problem, UsageError, kit

from ..isolated import Isolated


@attrs.frozen
class Cuda(Isolated):
    """Compiles in a pool of processes while a disposable worker checks and times on an NVIDIA GPU."""

    hardware: str = attrs.field(default=f"{__package__}.hardware:CudaHardware", init=False)

    def find_device(self, place: str | None) -> Device | None:
        kind, _, number = (place or "cuda").partition(":")
        if kind != "cuda":
            return None
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            return None
        import torch

        if torch.version.cuda is None or not torch.cuda.is_available():
            return None
        index = int(number) if number else torch.cuda.current_device()
        card: Any = torch.cuda.get_device_properties(index)
        return Device(
            "cuda",
            card.name,
            index=index,
            vendor="nvidia",
            arch=f"sm_{card.major}{card.minor}",
            processors=card.multi_processor_count,
            warp_size=32,
            shared_bytes=card.shared_memory_per_block_optin,
            l2_bytes=card.L2_cache_size,
            memory_bytes=card.total_memory,
        )

    def priority(self, device: Device) -> int | None:
        return 0 if (device.kind, device.vendor) == ("cuda", "nvidia") else None

    def capturing(self, device: Device) -> bool:
        import torch

        return device.kind == "cuda" and torch.cuda.is_available() and torch.cuda.is_current_stream_capturing()

    def synchronize(self, device: Device) -> None:
        import torch

        if self.priority(device) is not None:
            torch.cuda.synchronize(device.index)

    def stopwatch(self, device: Device) -> kit.Stopwatch | None:
        from .stopwatch import EventStopwatch

        return None if self.priority(device) is None else EventStopwatch(device)

    def diagnose(self) -> Iterable[Diagnosis]:
        from .doctor import diagnose_card, why_no_card

        device = self.find_device(None)
        return [why_no_card()] if device is None else diagnose_card(device)

    def open(self, problem: Problem, feed: Feed) -> kit.Bench:
        if self.priority(problem.device) is None:
            where = f"these are on {problem.device.place}" if self.find_device(None) else "PyTorch finds none here"
            raise UsageError(f"provider cuda needs arguments on an NVIDIA GPU, but {where}")
        return super().open(problem, feed)
