"""A space that played no part in the design of the search: blocked attention on the CPU. Record it, then score it.

tunefork tune tests/benchmarks/search/held_out.py --shape S=384,1024 --strategy exhaustive \\
    --handler csv:path=held_out.csv
python tests/benchmarks/search/score.py scores held_out.csv
"""

import attrs

import tunefork
from tunefork_kernels import blocked


def attention(*args, threads, **tile):
    import torch

    torch.set_num_threads(threads)
    blocked.attention(*args, **tile)


SIZES = [24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 1024]
kernel = attrs.evolve(
    tunefork.lookup(tunefork.KernelSource, "attention").build(tunefork.Device("cpu")),
    fn=attention,
    space=tunefork.Space(BM=SIZES, BN=SIZES, threads=[1, 2]),
    default=None,
)
