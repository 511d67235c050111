"""For each ready kernel, the right answer computed in fp32, and the fastest way that PyTorch offers."""

import torch
from torch import Tensor
from torch.nn import functional

# The attention reference holds this many scores at a time.
_MAX_SCORES = 1 << 26


def matmul(a: Tensor, b: Tensor, c: Tensor, *_: int) -> None:
    c.copy_(a.float() @ b.float())


def torch_matmul(a: Tensor, b: Tensor, c: Tensor, *_: int) -> None:
    torch.mm(a, b, out=c)


def splitk_matmul(a: Tensor, b: Tensor, c: Tensor, *_: int) -> None:
    c += a.float() @ b.float()


def torch_splitk_matmul(a: Tensor, b: Tensor, *_: object) -> Tensor:
    return torch.mm(a, b)


def attention(q: Tensor, k: Tensor, v: Tensor, out: Tensor, length: int, depth: int, causal: bool) -> None:
    keys, values = k.float().mT, v.float()
    positions = torch.arange(length, device=q.device)
    height = max(1, _MAX_SCORES // (q.shape[0] * q.shape[1] * length))
    for top in range(0, length, height):
        rows = slice(top, top + height)
        scores = q[:, :, rows].float() @ keys * depth**-0.5
        if causal:
            scores.masked_fill_(positions[rows, None] < positions, -torch.inf)
        out[:, :, rows] = scores.softmax(-1) @ values


def torch_attention(q: Tensor, k: Tensor, v: Tensor, out: Tensor, length: int, depth: int, causal: bool) -> Tensor:
    return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def rmsnorm(x: Tensor, weight: Tensor, y: Tensor, rows: int, columns: int, eps: float) -> None:
    wide = x.float()
    y.copy_(wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight.float())


def torch_rmsnorm(x: Tensor, weight: Tensor, y: Tensor, rows: int, columns: int, eps: float) -> Tensor:
    return functional.rms_norm(x, (columns,), weight, eps)
