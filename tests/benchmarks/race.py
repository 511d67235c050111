"""Races tunefork against triton.autotune on one list of 48 matmul configs. It needs a GPU.

    python tests/benchmarks/race.py [--repeats 3] [--timeline]

Each contender runs in a fresh process with empty caches and store. The clock starts once torch and the tuner are
imported and the tensors exist, and stops when the winner's first real launch has finished. tunefork's worker start-up
and every check are inside it. The winners are then timed in turns, by a timer that belongs to neither.
"""

import argparse
import functools
import itertools
import json
import statistics
import time

import torch
import triton
from neutral import in_fresh_process, interleaved_us

import tunefork
import tunefork.kit
from tunefork_kernels import gpu, references

M, N, K = 2048, 4096, 4096
CONFIGS = [
    triton.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps, num_stages=stages)
    for bm, bn, bk, warps, stages in itertools.product((64, 128), (64, 128, 256), (32, 64), (4, 8), (3, 4))
]
FIXED = {"EVEN_K": True}


def grid(meta):
    return (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]),)


def arguments():
    a, b = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in ((M, K), (K, N)))
    return a, b, a.new_empty(M, N), M, N, K


class Timeline(tunefork.Handler):
    def __init__(self):
        self.times = {}

    def trial(self, trial):
        self.times.setdefault(trial.config, time.perf_counter())


def run_triton(args):
    tuner = triton.autotune(CONFIGS, key=["M", "N", "K"])(gpu.matmul)
    tuner[grid](*args, **FIXED)
    return {"config": tuner.best_config.all_kwargs()}


def run_tunefork(args, reference):
    timeline, started = Timeline(), time.perf_counter()
    result = tunefork.tune(gpu.matmul, args, FIXED, space=CONFIGS, grid=grid, reference=reference, handlers=[timeline])
    tuned = time.perf_counter()
    gpu.matmul[grid](*args, **FIXED, **result.best.config)
    assert result.checked == ("reference" if reference else "vote")
    assert [trial.status for trial in result.trials] == ["ok"] * len(CONFIGS)
    compiles, arrivals = [trial.compile_s for trial in result.trials], sorted(timeline.times.values())
    profile = {
        "first trial at": arrivals[0] - started,
        "half of the trials at": arrivals[len(arrivals) // 2] - started,
        "last trial at": arrivals[-1] - started,
        "final over at": tuned - started,
        "all compiles together": sum(compiles),
        "slowest compile": max(compiles),
    }
    return {"config": dict(result.best.config), "profile": profile}


CONTENDERS = {
    "triton.autotune": run_triton,
    "tunefork, reference": lambda args: run_tunefork(args, references.matmul),
    "tunefork, vote": lambda args: run_tunefork(args, None),
}


def contend(name):
    args = arguments()
    torch.cuda.synchronize()
    started = time.perf_counter()
    outcome = CONTENDERS[name](args)
    torch.cuda.synchronize()
    outcome["seconds"] = time.perf_counter() - started
    torch.testing.assert_close(args[2].float(), args[0].float() @ args[1].float(), rtol=0.02, atol=0.5)
    print(json.dumps(outcome))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3, help="runs of each tunefork contender")
    parser.add_argument("--peer-repeats", type=int, default=1, help="runs of triton.autotune")
    parser.add_argument("--timeline", action="store_true", help="show where tunefork's time went")
    parser.add_argument("--contend", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contend:
        return contend(options.contend)
    # Not counted. It brings the compilers and libraries into the page cache, for both sides.
    in_fresh_process(__file__, "--contend", "tunefork, reference")
    runs = [
        (name, in_fresh_process(__file__, "--contend", name))
        for name in CONTENDERS
        for _ in range(options.peer_repeats if name == "triton.autotune" else options.repeats)
    ]
    winners = list({json.dumps(run["config"], sort_keys=True): run["config"] for _, run in runs}.values())
    args = arguments()
    times_us = interleaved_us([functools.partial(gpu.matmul[grid], *args, **FIXED, **each) for each in winners], 300)
    for _, run in runs:
        run["winner_us"] = times_us[winners.index(run["config"])]
    peer = [run for name, run in runs if name == "triton.autotune"] or [runs[0][1]]
    peer_s, peer_us = (statistics.median(run[key] for run in peer) for key in ("seconds", "winner_us"))
    print(f"{torch.cuda.get_device_name()}, {tunefork.kit.usable_cores()} cores, Triton {triton.__version__}")
    for name, run in runs:
        print(
            f"{name:<20} {run['seconds']:6.2f} s {peer_s / run['seconds']:5.1f}x   "
            f"winner {run['winner_us']:6.1f} us ({run['winner_us'] / peer_us - 1:+.1%})   "
            f"{tunefork.Config(run['config'])}"
        )
        if options.timeline and "profile" in run:
            print("    " + ", ".join(f"{what} {seconds:.2f} s" for what, seconds in run["profile"].items()))
    return None


if __name__ == "__main__":
    main()
