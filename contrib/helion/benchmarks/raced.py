"""The kernels of the race, each with its arguments and PyTorch's answer."""

from collections.abc import Callable
from typing import NamedTuple

import helion.language as hl
import torch


def matmul(a, b):
    c = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile(c.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(a.size(1)):
            total = torch.addmm(total, a[rows, inner], b[inner, columns])
        c[rows, columns] = total.to(c.dtype)
    return c


def layer_norm(x, weight):
    y = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :].to(torch.float32)
        centred = values - torch.mean(values, dim=-1, keepdim=True)
        scale = torch.rsqrt(torch.mean(centred * centred, dim=-1, keepdim=True) + 1e-5)
        y[rows, :] = (centred * scale * weight[:].to(torch.float32)).to(y.dtype)
    return y


def attention(q, k, v):
    length, width = q.size(2), hl.specialize(q.size(3))
    queries, values = q.reshape(-1, length, width), v.reshape(-1, length, width)
    keys = k.reshape(-1, length, width).transpose(1, 2)
    out = torch.empty_like(queries)
    scale = 1.4426950408889634 / width**0.5
    for heads, rows in hl.tile([queries.size(0), length]):
        top = hl.full([heads, rows], float("-inf"), dtype=torch.float32)
        total = hl.zeros([heads, rows], dtype=torch.float32)
        mixed = hl.zeros([heads, rows, width], dtype=torch.float32)
        query = queries[heads, rows, :]
        for others in hl.tile(length):
            scores = hl.dot(query, keys[heads, :, others], out_dtype=torch.float32) * scale
            new_top = torch.maximum(top, torch.amax(scores, -1))
            weights, fade = torch.exp2(scores - new_top[:, :, None]), torch.exp2(top - new_top)
            total = total * fade + torch.sum(weights, -1)
            mixed = torch.baddbmm(mixed * fade[:, :, None], weights.to(v.dtype), values[heads, others, :])
            top = new_top
        out[heads, rows, :] = (mixed / total[:, :, None]).to(out.dtype)
    return out.view(q.size())


def column_sums(x):
    """By atomic additions to an output that the host zeroes."""
    sums = torch.zeros([x.size(1)], dtype=torch.float32, device=x.device)
    for rows, columns in hl.tile(x.size()):
        hl.atomic_add(sums, [columns], torch.sum(x[rows, columns].to(torch.float32), dim=0))
    return sums


def partial_sums(x):
    """The same in two steps, of which the host takes the second. The config sets the size of the temporary."""
    height = hl.register_block_size(x.size(0))
    parts = torch.empty([(x.size(0) + height - 1) // height, x.size(1)], dtype=torch.float32, device=x.device)
    for rows, columns in hl.tile(x.size(), block_size=[height, None]):
        parts[rows.id, columns] = torch.sum(x[rows, columns].to(torch.float32), dim=0)
    return parts.sum(0)


class Raced(NamedTuple):
    function: Callable
    shapes: list[tuple[int, ...]]
    answer: Callable

    def arguments(self, device="cuda"):
        torch.manual_seed(0)
        return tuple(torch.randn(shape, dtype=torch.float16, device=device) for shape in self.shapes)


def _normed(x, weight):
    return torch.nn.functional.layer_norm(x.float(), weight.shape, weight.float()).to(x.dtype)


RACED = {
    "matmul": Raced(matmul, [(4096, 4096)] * 2, torch.matmul),
    "layer_norm": Raced(layer_norm, [(8192, 4096), (4096,)], _normed),
    "attention": Raced(attention, [(4, 16, 2048, 64)] * 3, torch.nn.functional.scaled_dot_product_attention),
    "column_sums": Raced(column_sums, [(16384, 4096)], lambda x: x.float().sum(0)),
    "partial_sums": Raced(partial_sums, [(16384, 4096)], lambda x: x.float().sum(0)),
}
