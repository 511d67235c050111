"""The default search of each ready kernel, and whether the time that it reports holds in the caller. It needs a GPU.

    python tests/benchmarks/ready_kernels.py

A worker times copies of the arguments, in memory that it shares with the caller. The neutral timer then times the
winner on the caller's own tensors. The exit code is 1 if the two differ by over 5% and over 1 us.
"""

import functools
import sys

from kernels import ready
from neutral import interleaved_us

import tunefork

SHAPES = {"matmul": None, "splitk_matmul": None, "attention": None, "rmsnorm": None, "fused_moe": "M=1"}


def main():
    agree = True
    for name, shape in SHAPES.items():
        kernel = ready(name)
        result = tunefork.tune(kernel, shape=shape, store=False)
        best, args = result.best, kernel.make_args(result.shape, result.dtype, "cuda")
        launch = functools.partial(kernel.fn[kernel.grid], *args, **best.config, **best.derived)
        (neutral_us,) = interleaved_us([launch], 300)
        agree &= abs(best.time_us - neutral_us) <= max(0.05 * neutral_us, 1)
        print(
            f"{name:<14} {len(result.trials)} trials, {result.elapsed_s:.1f} s, {best.time_us:.1f} us, in the caller "
            f"{neutral_us:.1f} us, {result.speedup:.2f}x the default, PyTorch {result.peer_us:.1f} us, "
            f"{dict(result.shape)}, {best.config}",
            flush=True,
        )
    sys.exit(not agree)


if __name__ == "__main__":
    main()
