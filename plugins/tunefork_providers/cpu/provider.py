"""Describes this host's CPU, and opens the kit's isolated bench on it."""

import platform
import re
from pathlib import Path

import attrs

from tunefork import Device, Feed, Problem, UsageError, kit

from .stopwatch import ClockStopwatch


@attrs.frozen
class Cpu(kit.BenchProvider):
    """Checks and times on the CPU, in a disposable worker process."""

    isolate: bool = attrs.field(default=True, metadata={"help": "false runs candidates in the caller's process"})

    def find_device(self, place: str | None) -> Device | None:
        if place not in (None, "cpu"):
            return None
        model = re.search(r"^model name\s*:\s*(.+)$", _read("/proc/cpuinfo"), re.MULTILINE)
        l2 = re.fullmatch(r"(\d+)K\s*", _read("/sys/devices/system/cpu/cpu0/cache/index2/size"))
        return Device(
            "cpu",
            model[1].strip() if model else platform.machine(),
            arch=platform.machine(),
            processors=kit.usable_cores(),
            l2_bytes=int(l2[1]) * 1024 if l2 else None,
        )

    def priority(self, device: Device) -> int | None:
        return 0 if device.kind == "cpu" else None

    def stopwatch(self, device: Device) -> kit.Stopwatch | None:
        return ClockStopwatch() if device.kind == "cpu" else None

    def open(self, problem: Problem, feed: Feed) -> kit.Bench:
        if problem.device.kind != "cpu":
            raise UsageError(f"provider cpu needs arguments on the CPU, but these are on {problem.device.place}")
        hardware = f"{__package__}.hardware:CpuHardware"
        provider = kit.HardwareProvider(hardware=hardware, isolate=self.isolate, workers=1, cut=False, linger_s=0)
        return provider.open(problem, feed)


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
