"""A matmul in Helion, with the settings that Helion's own example gives it."""

import helion
import helion.language as hl
import torch


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    c = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile(c.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(a.size(1)):
            total = torch.addmm(total, a[rows, inner], b[inner, columns])
        c[rows, columns] = total
    return c


def kernel(**settings):
    fixed = {"range_unroll_factors": [0, 0], "range_num_stages": [0, 0]}
    return helion.kernel(product, static_shapes=True, autotune_config_overrides=fixed, **settings)
