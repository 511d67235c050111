"""The ready kernels for the CPU: the same blocked algorithms in PyTorch, accumulating in fp32."""

import torch
from torch import Tensor

from .moe_routing import HEIGHTS


def _blocks(size: int, block: int) -> list[slice]:
    return [slice(start, min(start + block, size)) for start in range(0, size, block)]


def matmul(A: Tensor, B: Tensor, C: Tensor, M: int, N: int, K: int, BM: int, BN: int, BK: int) -> None:
    for rows in _blocks(M, BM):
        for columns in _blocks(N, BN):
            total = torch.zeros(C[rows, columns].shape, dtype=torch.float32)
            for inner in _blocks(K, BK):
                total.addmm_(A[rows, inner].float(), B[inner, columns].float())
            C[rows, columns] = total


def splitk_matmul(A: Tensor, B: Tensor, C: Tensor, M: int, N: int, K: int, BM: int, BN: int, SPLIT_K: int) -> None:
    for inner in _blocks(K, -(-K // SPLIT_K)):
        for rows in _blocks(M, BM):
            for columns in _blocks(N, BN):
                C[rows, columns].addmm_(A[rows, inner].float(), B[inner, columns].float())


def attention(Q: Tensor, K: Tensor, V: Tensor, Out: Tensor, S: int, D: int, CAUSAL: bool, BM: int, BN: int) -> None:
    positions = torch.arange(S)
    for rows in _blocks(S, BM):
        queries = Q[:, :, rows].float() * D**-0.5
        peak = torch.full_like(queries[..., :1], -torch.inf)
        weight, mixed = torch.zeros_like(peak), torch.zeros_like(queries)
        for columns in _blocks(rows.stop if CAUSAL else S, BN):
            scores = queries @ K[:, :, columns].float().mT
            if CAUSAL and columns.stop - 1 > rows.start:
                scores.masked_fill_(positions[rows, None] < positions[columns], -torch.inf)
            new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
            fade, peak = (peak - new_peak).exp(), new_peak
            scores.sub_(peak).exp_()
            weight = weight * fade + scores.sum(-1, keepdim=True)
            mixed = mixed * fade + scores @ V[:, :, columns].float()
        Out[:, :, rows] = mixed / weight


def rmsnorm(X: Tensor, W: Tensor, Y: Tensor, M: int, N: int, eps: float, ROWS: int, BLOCK: int) -> None:
    for rows in _blocks(M, ROWS):
        energy = torch.zeros(rows.stop - rows.start, 1, dtype=torch.float32)
        for columns in _blocks(N, BLOCK):
            energy += X[rows, columns].float().square().sum(-1, keepdim=True)
        gain = (energy / N + eps).rsqrt()
        for columns in _blocks(N, BLOCK):
            Y[rows, columns] = X[rows, columns] * gain * W[columns]


def fused_moe(
    X: Tensor,
    W1: Tensor,
    Up: Tensor,
    Hidden: Tensor,
    W2: Tensor,
    Down: Tensor,
    Gates: Tensor,
    Choices: Tensor,
    Slots: Tensor,
    Experts: Tensor,
    Padded: Tensor,
    M: int,
    E: int,
    N: int,
    K: int,
    TOPK: int,
    BLOCK_SIZE_M: int,
    BLOCK_SIZE_N: int,
    BLOCK_SIZE_K: int,
    GROUP_SIZE_M: int,
    num_warps: int,
    num_stages: int,
) -> None:
    table = HEIGHTS.index(BLOCK_SIZE_M)
    padded = Slots[table, : int(Padded[table])].long().view(-1, BLOCK_SIZE_M)
    blocks = [(slots[slots < M * TOPK], int(expert)) for slots, expert in zip(padded, Experts[table], strict=False)]
    for source, weights, target, repeats in ((X, W1, Up, TOPK), (Hidden, W2, Down, 1)):
        for band in _blocks(len(blocks), GROUP_SIZE_M):
            for columns in _blocks(weights.shape[1], BLOCK_SIZE_N):
                for slots, expert in blocks[band]:
                    rows = source[slots // repeats].float()
                    total = rows.new_zeros(len(slots), columns.stop - columns.start)
                    for inner in _blocks(weights.shape[2], BLOCK_SIZE_K):
                        total.addmm_(rows[:, inner], weights[expert, columns, inner].float().T)
                    if target is Down:
                        total *= Gates.view(-1, 1)[slots]
                    target[slots, columns] = total.to(target.dtype)
