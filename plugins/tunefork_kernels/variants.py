"""What the ready kernels have in common on each kind of device."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tunefork import Device, TuneforkError

if TYPE_CHECKING:
    import torch


def common(device: Device) -> dict[str, Any]:
    if device.kind != "cpu":
        if importlib.util.find_spec("triton") is None:
            raise TuneforkError("on a GPU this kernel needs Triton: pip install the one that your PyTorch asks for")
        return {"dtypes": ("bfloat16", "float16", "float32")}
    return {
        "dtypes": ("float32", "bfloat16", "float16"),
        "note": "no GPU is in use, so this tuned a blocked PyTorch implementation on the CPU, not the Triton kernel",
    }


def tma_choices(device: Device) -> list[bool]:
    """Hopper and its successors have a copy engine for tiles."""
    return [False, True] if device.arch.startswith("sm_") and int(device.arch[3:]) >= 90 else [False]


def random_tensors(shapes: Sequence[Sequence[int]], dtype: str, place: str) -> list[torch.Tensor]:
    """The same values every time, drawn without touching the caller's random state."""
    import torch

    generator = torch.Generator(place).manual_seed(0)
    return [
        torch.randn(tuple(shape), generator=generator, dtype=getattr(torch, dtype), device=place) for shape in shapes
    ]


def cdiv(size: int, block: int) -> int:
    return -(-size // block)
