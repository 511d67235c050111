"""For fused_moe, the right answers in fp32, and PyTorch's loop over the experts. None of them reads the tables."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from .moe_routing import loads


def products(
    x: Tensor, w1: Tensor, up: Tensor, hidden: Tensor, w2: Tensor, down: Tensor, gates: Tensor, choices: Tensor, *_: int
) -> None:
    # One expert at a time: in fp32, all of Mixtral's weights would take 5.6 GB.
    for expert, slots in _slots(choices):
        up[slots] = (x[slots // choices.shape[1]].float() @ w1[expert].float().T).to(up.dtype)
        down[slots] = (hidden[slots].float() @ w2[expert].float().T * gates.view(-1, 1)[slots]).to(down.dtype)


def torch_products(
    x: Tensor, w1: Tensor, up: Tensor, hidden: Tensor, w2: Tensor, down: Tensor, gates: Tensor, choices: Tensor, *_: int
) -> None:
    for expert, slots in _known_slots(choices, len(w1)):
        up[slots] = x[slots // choices.shape[1]] @ w1[expert].T
        down[slots] = (hidden[slots] @ w2[expert].T).mul_(gates.view(-1, 1)[slots])


def layer(x: Tensor, w1: Tensor, w2: Tensor, gates: Tensor, choices: Tensor) -> Tensor:
    return _layer(x.float(), w1, w2, gates, _slots(choices)).to(x.dtype)


def torch_layer(x: Tensor, w1: Tensor, w2: Tensor, gates: Tensor, choices: Tensor) -> Tensor:
    return _layer(x, w1, w2, gates, _known_slots(choices, len(w1)))


def _layer(x: Tensor, w1: Tensor, w2: Tensor, gates: Tensor, groups: Iterator[tuple[int, Tensor]]) -> Tensor:
    total = torch.zeros_like(x)
    for expert, slots in groups:
        tokens = slots // gates.shape[1]
        gate, value = (x[tokens] @ w1[expert].to(x.dtype).T).chunk(2, -1)
        output = (functional.silu(gate) * value) @ w2[expert].to(x.dtype).T
        total.index_add_(0, tokens, output.mul_(gates.view(-1, 1)[slots]))
    return total


def _slots(choices: Tensor) -> Iterator[tuple[int, Tensor]]:
    for expert in sorted(set(choices.flatten().tolist())):
        yield expert, (choices.flatten() == expert).nonzero()[:, 0]


def _known_slots(choices: Tensor, experts: int) -> Iterator[tuple[int, Tensor]]:
    groups = choices.flatten().argsort().split_with_sizes(loads(len(choices), experts, choices.shape[1]))
    return ((expert, slots) for expert, slots in enumerate(groups) if len(slots))
