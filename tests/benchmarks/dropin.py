"""`tunefork.autotune` beside `triton.autotune` once all is compiled: a new shape, and a launch. It needs a GPU.

    python tests/benchmarks/dropin.py

Both decorate the race's matmul with its 48 configs. A new shape is timed from the call until the GPU is done, right
after another tuning, so tunefork's workers are up; the last one follows a pause in which its GPU worker has ended. A
launch's host time is the least of 30 turns of 500 launches on a shape so small that the GPU keeps up.
"""

import functools
import statistics
import tempfile
import time

import torch
import triton
from neutral import interleaved_us
from race import CONFIGS, FIXED

import tunefork
from tunefork_kernels import gpu

PAUSE_S = 6.5


def grid(meta):
    return (triton.cdiv(meta["M"], meta["BM"]) * triton.cdiv(meta["N"], meta["BN"]),)


def arguments(M, N=4096, K=4096):
    a, b = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in ((M, K), (K, N)))
    return a, b, a.new_empty(M, N), M, N, K


def seconds_to_tune(kernel, args):
    torch.cuda.synchronize()
    started = time.perf_counter()
    kernel[grid](*args, **FIXED)
    torch.cuda.synchronize()
    return time.perf_counter() - started


def new_shapes(ours, theirs):
    seconds_to_tune(ours, arguments(4096))
    seconds, winners = {}, {}
    for rows in (512, 1024, 2048):
        seconds[rows], winners[rows] = seconds_to_tune(ours, arguments(rows)), ours.best_config
    for config in CONFIGS:  # Triton has them all loaded, as after tuning another shape.
        gpu.matmul[grid](*arguments(16), **FIXED, **config.all_kwargs())
    ratios = []
    for rows, ours_s in seconds.items():
        theirs_s = seconds_to_tune(theirs, args := arguments(rows))
        pair = (winners[rows], theirs.best_config)
        ours_us, theirs_us = interleaved_us(
            [functools.partial(gpu.matmul[grid], *args, **FIXED, **c.all_kwargs()) for c in pair], 200
        )
        ratios.append(theirs_s / ours_s)
        print(
            f"M={rows:<5} triton {theirs_s:.2f} s, tunefork {ours_s:.3f} s: "
            f"{ratios[-1]:.1f}x, winner {ours_us / theirs_us - 1:+.1%}"
        )
    seconds_to_tune(ours, arguments(256))
    time.sleep(PAUSE_S)
    print(f"median {statistics.median(ratios):.1f}x; after a pause {seconds_to_tune(ours, arguments(1536)):.2f} s")


def launches(ours, theirs):
    args, times_us = arguments(64, 64, 64), {ours: [], theirs: []}
    ours[grid](*args, **FIXED)
    theirs.cache.update(ours.cache)
    for _ in range(30):
        for kernel, times in times_us.items():
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(500):
                kernel[grid](*args, EVEN_K=True)
            times.append((time.perf_counter() - started) / 500 * 1e6)
    ours_us, theirs_us = map(min, times_us.values())
    print(f"a launch: triton {theirs_us:.1f} us, tunefork {ours_us:.1f} us: {ours_us / theirs_us:.2f} of it")


def main():
    print(torch.cuda.get_device_name())
    with tempfile.TemporaryDirectory() as store:
        ours = tunefork.autotune(CONFIGS, key=["M", "N", "K"], store=store)(gpu.matmul)
        theirs = triton.autotune(CONFIGS, key=["M", "N", "K"])(gpu.matmul)
        new_shapes(ours, theirs)
        launches(ours, theirs)


if __name__ == "__main__":
    main()
