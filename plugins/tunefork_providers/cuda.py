import ctypes
from collections.abc import Iterator
from typing import Any

import attrs

from tunefork import Device, Feed, Findings, Problem, Provider, Trial, UsageError, kit

# Each compile process holds about 150 MB, and one GPU cannot time what more of them would produce.
_MAX_WORKERS = 32


@attrs.frozen
class Cuda(Provider):
    """Compiles in a pool of processes while a disposable worker checks and times on an NVIDIA GPU."""

    workers: int | None = attrs.field(
        default=None,
        validator=attrs.validators.optional(attrs.validators.ge(1)),
        metadata={"help": "compile processes; by default one for each usable core"},
    )
    cut: bool = attrs.field(default=True, metadata={"help": "give up on compiles that take far longer than the rest"})
    linger: float = attrs.field(
        default=5.0,
        validator=attrs.validators.ge(0),
        metadata={"help": "seconds that the idle worker, and its CUDA context, waits for another run"},
    )
    isolate: bool = attrs.field(default=True, metadata={"help": "false runs candidates in the caller's process"})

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

    def run(self, problem: Problem, feed: Feed) -> Iterator[Trial | Findings]:
        from .cuda_hardware import CudaHardware
        from .user_timed import open_bench

        if self.priority(problem.device) is None:
            where = f"these are on {problem.device.place}" if self.find_device(None) else "PyTorch finds none here"
            raise UsageError(f"provider cuda needs arguments on an NVIDIA GPU, but {where}")
        import torch

        card: Any = torch.cuda.get_device_properties(problem.device.index)
        bench = open_bench(
            problem,
            feed,
            CudaHardware,
            isolate=self.isolate,
            compilers=self.workers or min(kit.usable_cores(), _MAX_WORKERS),
            cut=self.cut,
            linger_s=self.linger,
            shared_as=str(card.uuid),
        )
        return kit.measure(bench, problem, feed)
