"""A tiled matmul and a stencil, with 200 configs each. They are targets too: `tunefork tune kernels.py:matmul`."""

from pathlib import Path

import torch
from tunefork_cuda import CudaKernel, cdiv

from tunefork import Kernel, Space

VALUES = {
    "matmul": {"BX": [16, 32], "BY": [8, 16], "TM": [2, 4, 6, 8, 12], "TN": [2, 4, 6, 8, 12], "BK": [8, 16]},
    "stencil": {"BX": [16, 32, 64, 96, 128], "BY": [2, 4], "TM": [1, 2, 4, 6, 8], "TN": [1, 2], "STAGED": [0, 1]},
}


def grid(m, n, BX, BY, TM, TN):
    return cdiv(n, BX * TN), cdiv(m, BY * TM)


def _kernel(name):
    return CudaKernel(Path(__file__).with_name(f"{name}.cu"), name, grid=grid, block=lambda BX, BY: (BX, BY))


def _matmul_args(shape, dtype, device):
    m, n, k = shape["m"], shape["n"], shape["k"]
    a, b = torch.randn(m, k, device=device), torch.randn(k, n, device=device)
    return a, b, torch.zeros(m, n, device=device), m, n, k


def _matmul_reference(a, b, c, m, n, k):
    torch.matmul(a, b, out=c)


def _stencil_args(shape, dtype, device):
    m, n = shape["m"], shape["n"]
    x, weights = torch.randn(m + 4, n + 4, device=device), torch.randn(5, 5, device=device)
    return x, weights, torch.zeros(m, n, device=device), m, n


def _stencil_reference(x, weights, y, m, n):
    y.copy_(sum(weights[dy, dx] * x[dy : dy + m, dx : dx + n] for dy in range(5) for dx in range(5)))


matmul = Kernel(
    fn=_kernel("matmul"),
    space=Space(**VALUES["matmul"]),
    shape={"m": 2048, "n": 2048, "k": 2048},
    dtypes=["float32"],
    make_args=_matmul_args,
    reference=_matmul_reference,
    flops=lambda shape: 2 * shape["m"] * shape["n"] * shape["k"],
)
stencil = Kernel(
    fn=_kernel("stencil"),
    space=Space(**VALUES["stencil"]),
    shape={"m": 4096, "n": 4096},
    dtypes=["float32"],
    make_args=_stencil_args,
    reference=_stencil_reference,
)
