"""What each architecture allows one block."""

from __future__ import annotations

from typing import Literal

import attrs

MAX_WARPS = 32
MAX_REGISTERS = 255
REGISTER_FILE = 65536
# Tensor memory has 128 lanes of this many 32-bit columns.
TENSOR_COLUMNS = 512


@attrs.frozen
class Limits:
    """What one architecture offers a block of threads."""

    name: str
    shared_bytes: int
    matrix: Literal["mma", "wgmma", "tcgen05"]
    """Its fastest matrix instruction. The last two need 64 rows and a group of four warps."""
    clusters: bool


_BY_ARCH = {
    "sm_80": Limits("Ampere", 163 << 10, "mma", False),
    "sm_86": Limits("Ampere", 99 << 10, "mma", False),
    "sm_87": Limits("Ampere", 163 << 10, "mma", False),
    "sm_89": Limits("Ada", 99 << 10, "mma", False),
    "sm_90": Limits("Hopper", 227 << 10, "wgmma", True),
    "sm_100": Limits("Blackwell", 227 << 10, "tcgen05", True),
    "sm_103": Limits("Blackwell", 227 << 10, "tcgen05", True),
    "sm_120": Limits("Blackwell", 99 << 10, "mma", True),
    "sm_121": Limits("Blackwell", 99 << 10, "mma", True),
}


def limits_of(arch: str) -> Limits | None:
    return _BY_ARCH.get(arch.rstrip("af"))


def staged_bytes(limits: Limits, tile: tuple[int, int, int], warps: int, stages: int, itemsize: int) -> int:
    """The shared memory of a matmul's pipeline. With mma, the stage in use lies in registers."""
    rows, columns, depth = tile
    buffers = stages if uses_groups(limits, rows, warps) else max(1, stages - 1)
    return (rows + columns) * depth * itemsize * buffers


def uses_groups(limits: Limits, rows: int, warps: int) -> bool:
    return limits.matrix != "mma" and rows >= 64 and (warps in (4, 8) or (limits.matrix == "wgmma" and warps > 8))
