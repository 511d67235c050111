"""Small Helion kernels, each with host code of another kind."""

import helion
import helion.language as hl
import torch
from helion.autotuner import IntegerFragment

OFFSET = 3.0
RIGHT, WRONG, ILLEGAL, ENDLESS, SKIPPING = range(5)


def double(x):
    flat = x.view(-1)
    out = torch.empty_like(flat)
    for tile in hl.tile(flat.size(0)):
        out[tile] = flat[tile] * 2
    return out.view(x.size())


def add_in_place(x, y):
    for tile in hl.tile(x.size(0)):
        x[tile] = x[tile] + y[tile]


def clears_its_argument(x):
    x.zero_()
    for tile in hl.tile(x.size(0)):
        x[tile] = x[tile] + 1


def copies_its_argument(x):
    flat = x.reshape(-1)
    out = torch.empty_like(flat)
    for tile in hl.tile(flat.size(0)):
        out[tile] = flat[tile]
    return out


def has_a_temporary(x):
    spare, out = torch.empty_like(x), torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        spare[tile] = x[tile]
        out[tile] = x[tile]
    return out


def returns_its_argument(x):
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile]
    return out, x


def branches(x):
    cleared = hl.register_tunable("cleared", IntegerFragment(0, 1))
    out = torch.empty_like(x)
    if cleared == 1:
        out.zero_()
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile]
    return out


def faulty(x):
    """`x + OFFSET`, unless the config asks for a fault."""
    fault = hl.register_tunable("fault", IntegerFragment(0, 4))
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        value = x[tile] + OFFSET
        value = hl.inline_triton(_FAULTS, args=(value, fault, out), output_like=value)
        hl.store(out, [tile], value, extra_mask=(tile.index > 0) | (tile.index + fault != 4))
    return out


def faulty_then_halved(x):
    fault = hl.register_tunable("fault", IntegerFragment(0, 3))
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        value = x[tile] + OFFSET
        out[tile] = hl.inline_triton(_FAULTS, args=(value, fault, out), output_like=value)
    return out / 2


_FAULTS = """
if {1} == 2:
    tl.store({2} + 35184372088832, 1.0)
if {1} == 3:
    while tl.load({2}, volatile=True) != 12345.0:
        pass
{0} + ({1} == 1) * 100.0
"""


def kernel(function, **settings):
    return helion.kernel(function, ignore_warnings=[helion.exc.TensorOperationInWrapper], **settings)


def with_faults(*faults):
    """Three right configs, so that they win a vote, and one for each fault."""
    right = [helion.Config(block_sizes=[size], fault=RIGHT) for size in (64, 128, 256)]
    return [right[0], *(helion.Config(block_sizes=[64], fault=fault) for fault in faults), *right[1:]]


def running_sums(x):
    """The first output is right only if a tile holds whole rows, as Helion's default does for 16 columns."""
    sums, doubled = torch.empty_like(x), torch.empty_like(x)
    for rows, columns in hl.tile(x.size()):
        sums[rows, columns] = torch.cumsum(x[rows, columns], 1)
        doubled[rows, columns] = x[rows, columns] * 2
    return sums, doubled


def counts_its_steps(x, state):
    state["step"] = state["step"] + 1
    step = state["step"]
    out = torch.empty_like(x)
    for tile in hl.tile(x.size(0)):
        out[tile] = x[tile] * step
    return out


TOTALS = torch.zeros(64, 2)[:, 1]


def adds_to_a_global(x):
    for tile in hl.tile(x.size(0)):
        TOTALS[tile] = TOTALS[tile] + x[tile]


def tiled(function, tiles, **settings):
    return kernel(function, configs=[helion.Config(block_sizes=each) for each in tiles], **settings)
