"""Measures how fast a device copies memory and multiplies matrices, which is what a kernel's rates are held to."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from tunefork._model.hardware import Hardware
from tunefork._model.problem import Problem

from ..failure import NO_ROOM

# A copy of this many times the cache's size is bound by the memory.
_TIMES_L2 = 4
_SIDE = 4096
_MATMUL_TYPES = ("float16", "bfloat16", "float32", "float64")
# Each measurement takes at most this share of the device's free memory.
_FREE_SHARE = 1 / 32
_SAMPLES = 4
_KNOWN: dict[tuple[str, str | None], float] = {}
"""By the device's place and the product's dtype, which is None for the copy."""


def measure_ceilings(problem: Problem, hardware: Hardware) -> dict[str, float | None]:
    """Those fields of `Findings`. Each is measured once in a process, and only if the device has ample room."""
    wants_product = problem.flops and problem.dtype in _MATMUL_TYPES
    return {
        "ceiling_gb_s": _once(hardware, None, _copy_gb_s),
        "ceiling_tflop_s": _once(hardware, problem.dtype, _product_tflop_s) if wants_product else None,
    }


def _once(hardware: Hardware, dtype: str | None, measure: Callable[[Hardware, Any], float | None]) -> float | None:
    # The program may switch TF32 on or off at any time.
    if (key := (hardware.device.place, dtype)) not in _KNOWN or dtype == "float32":
        # A search does not fail for the lack of a ceiling.
        with contextlib.suppress(*NO_ROOM):
            if (rate := measure(hardware, dtype)) is not None:
                _KNOWN[key] = rate
    return _KNOWN.get(key)


def _copy_gb_s(hardware: Hardware, _: None) -> float | None:
    size = _TIMES_L2 * (hardware.device.l2_bytes or 0)
    if not 0 < 2 * size <= _FREE_SHARE * hardware.free_bytes():
        return None
    address = hardware.allocate(2 * size)

    def copy_both_ways() -> None:
        hardware.copy(address + size, address, size)
        hardware.copy(address, address + size, size)

    try:
        return 4 * size / min(hardware.spans_us(lambda: copy_both_ways, _SAMPLES)) / 1e3
    finally:
        hardware.free(address)


def _product_tflop_s(hardware: Hardware, dtype: str) -> float | None:
    """Zeros would multiply faster than real data does."""
    import torch

    kind, place = getattr(torch, dtype), hardware.device.place
    if 2 * _SIDE**2 * kind.itemsize > _FREE_SHARE * hardware.free_bytes():
        return None
    matrix = torch.randn(_SIDE, _SIDE, dtype=kind, device=place, generator=torch.Generator(place))
    multiply = functools.partial(torch.mm, matrix, matrix.T, out=torch.empty_like(matrix))
    with torch.autocast(hardware.device.kind, enabled=False):
        multiply()
        return 2 * _SIDE**3 / min(hardware.spans_us(lambda: multiply, _SAMPLES)) / 1e6
