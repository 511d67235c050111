"""A GPU as the analytical models see it. Times are in clock cycles, and only their ratios matter."""

from __future__ import annotations

import math

import attrs

from tunefork import Device

# Round figures for a recent data-centre card, each for one processor.
MATRIX_FLOPS = 4096
"""Per cycle, in a 16-bit type."""
CACHE_BYTES = 48
"""Per cycle, from L2."""
MEMORY_BYTES = 16
"""Per cycle, as its share of the device's memory bandwidth."""
L2_BYTES = 25 << 20
"""What the whole device can count on finding there again."""
LATENCY = 800
LAUNCH = 4000
MAX_REGISTERS = 255
_REGISTER_FILE = 65536
_MAX_THREADS, _MAX_BLOCKS = 2048, 32
_UNLAUNCHABLE = 20.0


@attrs.frozen
class Machine:
    """The limits of one GPU that decide how many blocks run at once."""

    processors: int
    warp_size: int
    shared_bytes: int

    @classmethod
    def of(cls, device: Device) -> Machine:
        """Where a limit is unknown, as in a recorded space, an H100's stands in."""
        return cls(device.processors or 132, device.warp_size or 32, device.shared_bytes or 227 << 10)

    def resident(self, warps: int, shared_bytes: float, registers: float) -> int:
        """How many blocks one processor holds at once."""
        threads = warps * self.warp_size
        by_registers = _REGISTER_FILE / (threads * min(registers, MAX_REGISTERS))
        return max(
            1, int(min(self.shared_bytes / max(shared_bytes, 1), by_registers, _MAX_THREADS / threads, _MAX_BLOCKS))
        )

    def penalty(self, warps: int, shared_bytes: float, registers: float) -> float:
        """The factor by which spills slow a block down. It is large for one that would not launch."""
        limit = min(MAX_REGISTERS, _REGISTER_FILE / (warps * self.warp_size))
        return max(1.0, registers / limit) ** 2 * (_UNLAUNCHABLE if shared_bytes > self.shared_bytes else 1)

    def in_waves(self, blocks: float, resident: int, work: float, latency: float) -> float:
        """The time of the busiest processor. Blocks share its throughput for their `work`, and overlap their waits."""
        full, rest = divmod(math.ceil(blocks / self.processors), resident)
        return full * blend(resident * work, latency) + (blend(rest * work, latency) if rest else 0)


def blend(*times: float) -> float:
    """The time of activities that overlap well but not perfectly."""
    return math.pow(sum(time**3 for time in times), 1 / 3)
