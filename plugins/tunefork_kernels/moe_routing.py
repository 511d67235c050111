"""Which tokens go to which experts. A slot is one choice of one token, and its number is token * TOPK + choice."""

import functools

import torch
from torch import Tensor

HEIGHTS = (16, 32, 64, 128, 256)
"""The values of BLOCK_SIZE_M that have a table."""


def route(tokens: int, experts: int, topk: int) -> tuple[Tensor, Tensor]:
    """Each slot's gate and expert, from a router with no favourites. They are the same on every device."""
    generator = torch.Generator("cpu").manual_seed(0)
    scores, choices = torch.randn(tokens, experts, generator=generator, dtype=torch.float32, device="cpu").topk(topk)
    return scores.softmax(-1), choices.int()


@functools.lru_cache(maxsize=8)
def loads(tokens: int, experts: int, topk: int) -> list[int]:
    """How many slots `route` gives each expert. Code that is timed cannot wait to read that from the device."""
    return route(tokens, experts, topk)[1].flatten().bincount(minlength=experts).tolist()


def tables(choices: Tensor, experts: int) -> tuple[Tensor, Tensor, Tensor]:
    """vLLM's sorted_token_ids, expert_ids and num_tokens_post_padded, with a row for each of HEIGHTS.

    The slots are sorted by expert, and each expert's are padded to whole blocks with the number of slots.
    """
    owners, order = choices.flatten().long().sort(stable=True)
    counts, length = owners.bincount(minlength=experts), len(order) + experts * HEIGHTS[-1]
    slots = choices.new_full((len(HEIGHTS), length), len(order))
    block_experts = choices.new_zeros(len(HEIGHTS), length // HEIGHTS[0])
    padded = choices.new_zeros(len(HEIGHTS))
    for row, height in enumerate(HEIGHTS):
        padding = -counts % height
        places = torch.arange(len(order), device=order.device) + (padding.cumsum(0) - padding)[owners]
        slots[row, places] = order.int()
        block_experts[row, places // height] = owners.int()
        padded[row] = len(order) + padding.sum()
    return slots, block_experts, padded
