"""How often a tuner's winner is within 2% of the true best, on a quiet GPU and on a shared one. It needs a GPU.

    python tests/benchmarks/accuracy.py [--runs 20] [--tuner tunefork] [--kernel matmul] [--setting loaded]

The true times come from a long run on the quiet GPU in which all configs take turns. The load is another process
that multiplies matrices and rests, each for a random 20 to 300 ms.
"""

import argparse
import contextlib
import functools
import itertools
import random
import statistics
import subprocess
import sys
import time

import torch
import triton
from neutral import interleaved_us

import tunefork
from tunefork import Space
from tunefork_triton.configs import to_triton

CASES = {
    "rmsnorm": ({"M": 32, "N": 2048}, Space(ROWS=[1, 2], BLOCK=[1024, 2048], KEEP=[False], num_warps=[2, 4, 8, 16])),
    "matmul": (
        {"M": 4096, "N": 4096, "K": 4096},
        Space(BM=[128], BN=[128, 256], BK=[64], GROUP_M=[1, 4, 8, 16], num_warps=[8], num_stages=[3, 4]),
    ),
}


def by_tunefork(kernel, args, configs):
    result = tunefork.tune(kernel.fn, args, space=configs, grid=kernel.grid, reference=kernel.reference, store=False)
    return configs.index(result.best.config)


def by_triton(kernel, args, configs):
    listed = [to_triton(config) for config in configs]
    tuner = triton.autotune(listed, key=[])(kernel.fn)
    tuner[kernel.grid](*args)
    return listed.index(tuner.best_config)


TUNERS = {"tunefork": by_tunefork, "triton.autotune": by_triton}


def be_the_load():
    matrix, rng = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16), random.Random(0)
    (matrix @ matrix).sum().item()
    print("loading", flush=True)
    give_up = time.monotonic() + 600
    while time.monotonic() < give_up:
        until = time.monotonic() + rng.uniform(0.02, 0.3)
        while time.monotonic() < until:
            for _ in range(20):
                matrix @ matrix
            torch.cuda.synchronize()
        time.sleep(rng.uniform(0.02, 0.3))


@contextlib.contextmanager
def load():
    with subprocess.Popen([sys.executable, __file__, "--be-the-load"], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()


SETTINGS = {"quiet": contextlib.nullcontext, "loaded": load}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--tuner", choices=TUNERS, action="append")
    parser.add_argument("--kernel", choices=CASES, action="append")
    parser.add_argument("--setting", choices=SETTINGS, action="append")
    parser.add_argument("--be-the-load", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be_the_load:
        be_the_load()
        return
    device = tunefork.lookup(tunefork.Provider, "cuda").find_device(None)
    print(device.name)
    cases = []
    for name in options.kernel or CASES:
        shape, space = CASES[name]
        configs = list(space)
        kernel = tunefork.lookup(tunefork.KernelSource, name).build(device)
        args = kernel.make_args(shape, "bfloat16", device.place)
        by_tunefork(kernel, args, configs)  # Compiles them all, for both tuners.
        true_us = interleaved_us([functools.partial(kernel.fn[kernel.grid], *args, **each) for each in configs], 1000)
        print(f"{name}, true times in us: {' '.join(f'{each:.2f}' for each in sorted(true_us))}")
        cases.append((name, kernel, args, configs, true_us))
    for setting in options.setting or SETTINGS:
        with SETTINGS[setting]():
            for (name, kernel, args, configs, true_us), tuner in itertools.product(cases, options.tuner or TUNERS):
                started = time.perf_counter()
                losses = [true_us[TUNERS[tuner](kernel, args, configs)] / min(true_us) - 1 for _ in range(options.runs)]
                hits = sum(loss <= 0.02 for loss in losses)
                print(
                    f"{setting:<6} {name:<8} {tuner:<16} within 2%: {hits}/{len(losses)}, "
                    f"mean loss {statistics.mean(losses):.2%}, worst {max(losses):.2%}, "
                    f"{(time.perf_counter() - started) / options.runs:.2f} s a tuning",
                    flush=True,
                )


if __name__ == "__main__":
    main()
