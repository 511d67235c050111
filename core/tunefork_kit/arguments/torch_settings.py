"""The state around a call that changes what it computes: torch's switches."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

from tunefork._model.device import Device


def torch_switches(device: Device) -> dict[str, Any]:
    """The caller's settings, for `apply_switches` in a worker."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    switches = {
        "threads": torch.get_num_threads(),
        "grad": torch.is_grad_enabled(),
        "device": str(torch.get_default_device()),
        "dtype": _name(torch.get_default_dtype()),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "warn_only": torch.is_deterministic_algorithms_warn_only_enabled(),
        "autocast": _name(torch.get_autocast_dtype(device.kind)) if torch.is_autocast_enabled(device.kind) else None,
        "cudnn_benchmark": torch.backends.cudnn.benchmark,
    }
    # These two raise in a program that uses the newer fp32_precision settings.
    with contextlib.suppress(RuntimeError):
        switches["matmul_precision"] = torch.get_float32_matmul_precision()
    with contextlib.suppress(RuntimeError):
        switches["cudnn_tf32"] = torch.backends.cudnn.allow_tf32
    switches["fp32_precision"] = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    return switches


def apply_switches(switches: Mapping[str, Any], device: Device) -> None:
    """Give this process the caller's settings. A worker may serve several runs, so those of the last are undone."""
    import torch

    torch.set_num_threads(switches["threads"])
    torch.set_grad_enabled(switches["grad"])
    torch.set_default_dtype(getattr(torch, switches["dtype"]))
    if switches["device"] != "cpu":
        torch.set_default_device(switches["device"])
    elif torch.get_default_device().type != "cpu":
        torch.set_default_device(None)
    if switches["deterministic"] or torch.are_deterministic_algorithms_enabled():  # The call is slow the first time.
        torch.use_deterministic_algorithms(switches["deterministic"], warn_only=switches["warn_only"])
    if switches["autocast"]:
        torch.set_autocast_enabled(device.kind, True)
        torch.set_autocast_dtype(device.kind, getattr(torch, switches["autocast"]))
    elif torch.is_autocast_enabled(device.kind):
        torch.set_autocast_enabled(device.kind, False)
    torch.backends.cudnn.benchmark = switches["cudnn_benchmark"]
    if "matmul_precision" in switches:
        torch.set_float32_matmul_precision(switches["matmul_precision"])
    elif switches["fp32_precision"]:
        torch.backends.cuda.matmul.fp32_precision = switches["fp32_precision"]
    if "cudnn_tf32" in switches:
        torch.backends.cudnn.allow_tf32 = switches["cudnn_tf32"]


def _name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
