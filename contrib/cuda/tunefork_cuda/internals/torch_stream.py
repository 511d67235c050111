"""PyTorch's current stream, without the object that its public function builds at every call."""

from __future__ import annotations

from collections.abc import Callable


def stream_getter() -> Callable[[int], int]:
    """A function from a card's index to the handle of this thread's current stream there."""
    import torch

    return getattr(torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream)
