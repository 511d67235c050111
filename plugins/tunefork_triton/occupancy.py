"""Asks NVIDIA's driver how many blocks of a loaded kernel fit on one processor."""

import contextlib
import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

from tunefork import Device

_THREADS_PER_PROCESSOR = 39  # A `CUdevice_attribute`.


def occupancy_of(compiled: Any, grid: Sequence[int], device: Device) -> dict[str, float]:
    """The share of a processor's threads that can be resident, and how many times the grid fills the device.

    It is empty where the driver cannot tell.
    """
    metadata, blocks, most_threads = compiled.metadata, ctypes.c_int(), ctypes.c_int()
    if metadata.target.backend != "cuda" or not device.processors:
        return {}
    threads = metadata.num_warps * metadata.target.warp_size
    with contextlib.suppress(OSError, AttributeError):
        function, shared = ctypes.c_void_p(compiled.function), ctypes.c_size_t(metadata.shared)
        _driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(ctypes.byref(blocks), function, threads, shared)
        _driver().cuDeviceGetAttribute(ctypes.byref(most_threads), _THREADS_PER_PROCESSOR, device.index)
    if not (blocks.value and most_threads.value):
        return {}
    waves = math.prod(grid) * metadata.num_ctas / (blocks.value * device.processors)
    return {"occupancy": round(blocks.value * threads / most_threads.value, 4), "waves": round(waves, 3)}


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
