"""A GPU space that played no part in the design of the search, and that no estimate covers: a 5 x 5 blur.

tunefork tune tests/benchmarks/search/held_out_gpu.py --shape H=256,4096 --strategy exhaustive \\
    --handler csv:path=blur.csv
python tests/benchmarks/search/score.py scores blur.csv
"""

import torch
import triton
import triton.language as tl

import tunefork
from tunefork import Space, pow2


@triton.jit
def blur(Image, Out, H, W, BAND, TALL: tl.constexpr, WIDE: tl.constexpr, UNROLL: tl.constexpr):
    in_band = BAND * tl.cdiv(W, WIDE)
    tile = tl.program_id(0) % in_band
    y = ((tl.program_id(0) // in_band * BAND + tile % BAND) * TALL + tl.arange(0, TALL))[:, None]
    x = (tile // BAND * WIDE + tl.arange(0, WIDE))[None, :]
    inside = (y < H) & (x < W)
    total = tl.zeros((TALL, WIDE), tl.float32)
    for down in tl.range(5, loop_unroll_factor=UNROLL):
        for across in tl.static_range(5):
            total += tl.load(Image + (y + down) * (W + 4) + x + across, inside, 0.0)
    tl.store(Out + y * W + x, total / 25, inside)


def make_args(shape, dtype, place):
    height, width = shape["H"], shape["W"]
    return torch.rand(height + 4, width + 4, device=place), torch.zeros(height, width, device=place), height, width


kernel = tunefork.Kernel(
    fn=blur,
    space=Space(TALL=pow2(1, 64), WIDE=pow2(16, 1024), UNROLL=[1, 5], BAND=[1, 4, 16], num_warps=pow2(1, 16)).where(
        lambda TALL, WIDE, num_warps: 32 * num_warps <= TALL * WIDE <= 32 * 32 * num_warps
    ),
    grid=lambda m: (triton.cdiv(m["H"], m["TALL"] * m["BAND"]) * m["BAND"] * triton.cdiv(m["W"], m["WIDE"]),),
    make_args=make_args,
    shape={"H": 4096, "W": 4096},
    reference=lambda image, *_: torch.nn.functional.avg_pool2d(image[None], 5, 1)[0],
)
