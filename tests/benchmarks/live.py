"""The default search of a 1,920-config matmul space, live and from empty caches. It needs a GPU.

    python tests/benchmarks/live.py [--seeds 3] [--record matmul.csv]

Each search, and a sweep of 14 shapes, runs in a fresh process with no budget. The clock starts once torch is imported
and stops with the result. Then the whole space is measured, and the winners are timed in turns with its best ten.
"""

import argparse
import functools
import time

import attrs
import torch
from kernels import SHAPE, SHAPES, SPACE, plain_matmul, ready, tiles
from neutral import in_fresh_process, interleaved_us

import tunefork


def matmul():
    return attrs.evolve(ready("matmul"), fn=plain_matmul, grid=tiles, name="matmul", space=SPACE, default=None)


def work(job):
    kernel = matmul()
    torch.zeros(1, device="cuda").item()
    started = time.perf_counter()
    if job == "sweep":
        results = tunefork.sweep(kernel, SHAPES).results
    else:
        results = [tunefork.tune(kernel, shape=SHAPE, seed=int(job))]
    return {
        "seconds": time.perf_counter() - started,
        "shapes": [(result.shape["M"], len(result.trials), round(result.elapsed_s, 1)) for result in results],
        "config": next(dict(result.best.config) for result in results if result.shape == SHAPE),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--record", help="save the whole space in this CSV file")
    options = parser.parse_args()
    runs = {}
    for job in [*map(str, range(options.seeds)), "sweep"]:
        runs[job] = in_fresh_process(work, job)
        print(job, runs[job], flush=True)
    kernel, handlers = matmul(), [f"csv:path={options.record}"] * bool(options.record)
    whole = tunefork.tune(kernel, shape=SHAPE, strategy="exhaustive", handlers=handlers, store=False)
    configs = [*(run["config"] for run in runs.values()), *(trial.config for trial in whole.ranked[:10])]
    args = kernel.make_args(SHAPE, "bfloat16", "cuda")
    launches = [functools.partial(kernel.fn[kernel.grid], *args, **config) for config in configs]
    times_us = interleaved_us(launches, 500)
    best_us = min(times_us[len(runs) :])
    print(f"{whole.device.name}: {len(whole.trials)} configs in {whole.elapsed_s:.0f} s, the best {best_us:.2f} us")
    for (job, run), time_us in zip(runs.items(), times_us, strict=False):
        trials = sum(count for _, count, _ in run["shapes"])
        print(f"{job:<6} {run['seconds']:5.1f} s, {trials} trials, {time_us / best_us - 1:+.1%} at M=512")


if __name__ == "__main__":
    main()
