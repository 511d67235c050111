"""Imports TileLang in a process that will be forked."""

from __future__ import annotations

import importlib

# What TileLang imports only at its first compile.
_LATER = ("tilelang.cache.cuda_binary_cache", "tilelang.engine.host_mapped")


def import_without_driver() -> None:
    """TileLang and TVM-FFI ask PyTorch for a GPU as they load. That starts the driver, which no fork could then use."""
    import torch

    is_available = torch.cuda.is_available
    torch.cuda.is_available = lambda: False
    try:
        for module in ("tilelang", *_LATER, f"{__package__}.compiling", f"{__package__}.calling"):
            importlib.import_module(module)
    finally:
        torch.cuda.is_available = is_available
