"""Gives a copy a history in autograd, as a computed tensor may be changed in place and a leaf may not."""

from typing import Any

import torch


class _Adopt(torch.autograd.Function):
    """An operation that changes no element, but makes autograd take its input for a result."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, None]:
        return None, None


def as_result(tensor: torch.Tensor) -> Any:
    """The same tensor, now with a history. Its memory is not touched."""
    with torch.enable_grad():
        return _Adopt.apply(tensor, torch.zeros((), requires_grad=True))  # type: ignore[no-untyped-call]
