"""PyTorch's settings that change what a call computes. A node must run candidates under the caller's."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

_DEFAULTS = {
    "grad": True,
    "dtype": "torch.float32",
    "deterministic": (False, False),
    "autocast": None,
    "cudnn_benchmark": False,
    "matmul": "highest",
    "cudnn_tf32": True,
}


def changed_switches(kind: str) -> dict[str, Any]:
    """Only those that differ from the default, so that a node need not import torch for nothing."""
    if (torch := sys.modules.get("torch")) is None:
        return {}
    casting = kind in ("cpu", "cuda", "xpu") and torch.is_autocast_enabled(kind)
    switches = {
        "grad": torch.is_grad_enabled(),
        "dtype": str(torch.get_default_dtype()),
        "deterministic": (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
        "autocast": (kind, str(torch.get_autocast_dtype(kind))) if casting else None,
        "cudnn_benchmark": torch.backends.cudnn.benchmark,
    }
    # The older getters raise once a program has used fp32_precision.
    try:
        switches["matmul"] = torch.get_float32_matmul_precision()
    except RuntimeError:
        switches["matmul"] = "high" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "highest"
    try:
        switches["cudnn_tf32"] = torch.backends.cudnn.allow_tf32
    except RuntimeError:
        switches["cudnn_tf32"] = torch.backends.cudnn.conv.fp32_precision == "tf32"
    return {name: value for name, value in switches.items() if value != _DEFAULTS[name]}


def apply_switches(changed: Mapping[str, Any]) -> None:
    """Some hold for the calling thread only."""
    if not changed:
        return
    import torch

    switches: dict[str, Any] = {**_DEFAULTS, **changed}
    torch.set_grad_enabled(switches["grad"])
    torch.set_default_dtype(getattr(torch, switches["dtype"].removeprefix("torch.")))
    torch.set_float32_matmul_precision(switches["matmul"])
    torch.backends.cudnn.benchmark = switches["cudnn_benchmark"]
    torch.backends.cudnn.allow_tf32 = switches["cudnn_tf32"]
    if "deterministic" in changed:
        torch.use_deterministic_algorithms(changed["deterministic"][0], warn_only=changed["deterministic"][1])
    if "autocast" in changed:
        kind, dtype = changed["autocast"]
        torch.set_autocast_enabled(kind, True)
        torch.set_autocast_dtype(kind, getattr(torch, dtype.removeprefix("torch.")))
