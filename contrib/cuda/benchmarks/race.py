"""Races tunefork against Kernel Tuner's exhaustive run, on the kernels of kernels.py. It needs a GPU, and CuPy.

    python race.py [--kernel matmul] [--skip-peer] [--runner tunefork --runner kernel_tuner:cupy] [--json FILE]

Each runner has a fresh process and empty caches. The clock covers the tuner's own call, once the imports are done, the
arguments made and a CUDA context open. tunefork's workers start inside it.

Kernel Tuner is at its quickest: it checks no answers and prints nothing, and the faster of its two NVRTC backends
counts. Its `parallel=` takes a GPU for each worker, and so gains nothing on one. tunefork checks every config by vote.

One more process then compiles all winners with CuPy, checks them against PyTorch, and times them in turns.
"""

import argparse
import functools
import json
import os
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[3] / "tests" / "benchmarks"))

import kernels
import torch
from neutral import interleaved_us, unless_it_fails

RUNNERS = ("tunefork", "tunefork:exhaustive", "kernel_tuner:cupy", "kernel_tuner:nvcuda")
ROUNDS = 200
PLACE = "cuda"


def load(name):
    torch.manual_seed(0)
    target = getattr(kernels, name)
    args = target.make_args(target.shape, "float32", PLACE)
    torch.cuda.synchronize()
    return target, args


def with_tunefork(name, strategy):
    import tunefork

    target, args = load(name)
    started = time.perf_counter()
    result = tunefork.tune(target.fn, args, space=target.space, strategy=strategy or "auto")
    seconds = time.perf_counter() - started
    timed = sum(trial.time_us is not None for trial in result.trials)
    return {"seconds": seconds, "config": dict(result.best.config), "tried": len(result.trials), "timed": timed}


def with_kernel_tuner(name, backend):
    import kernel_tuner
    import numpy

    target, args = load(name)
    on_host = [numpy.int32(each) if isinstance(each, int) else each.cpu().numpy() for each in args]
    started = time.perf_counter()
    results, found = kernel_tuner.tune_kernel(
        name,
        target.fn.source.text,
        (target.shape["n"], target.shape["m"]),
        on_host,
        kernels.VALUES[name],
        block_size_names=["BX", "BY"],
        grid_div_x=["BX", "TN"],
        grid_div_y=["BY", "TM"],
        lang=backend,
        compiler_options=["--std=c++17"],
        quiet=True,
    )
    seconds = time.perf_counter() - started
    config = {tunable: int(found["best_config"][tunable]) for tunable in kernels.VALUES[name]}
    timed = sum("__error__" not in each for each in results)
    return {"seconds": seconds, "config": config, "tried": len(results), "timed": timed}


TUNERS = {"tunefork": with_tunefork, "kernel_tuner": with_kernel_tuner}


def neutral_times_us(name, configs):
    """The time of each config, once it has given PyTorch's answer."""
    import cupy
    import numpy

    target, args = load(name)
    output = args[2]
    values = [numpy.int32(each) if isinstance(each, int) else numpy.uint64(each.data_ptr()) for each in args]
    target.reference(*args)
    expected, launches = output.clone(), []
    for config in configs:
        macros = "".join(f"#define {tunable} {value}\n" for tunable, value in config.items())
        kernel = cupy.RawKernel(macros + target.fn.source.text, name, options=("--std=c++17",))
        grid = kernels.grid(target.shape["m"], target.shape["n"], *(config[each] for each in ("BX", "BY", "TM", "TN")))
        launches.append(functools.partial(kernel, grid, (config["BX"], config["BY"]), tuple(values)))
        output.zero_()
        launches[-1]()
        torch.testing.assert_close(output, expected, rtol=1e-3, atol=1e-2)
    return interleaved_us(launches, ROUNDS)


def race(name, runners):
    runs = {}
    for runner in runners:
        tuner, _, setting = runner.partition(":")
        if (run := unless_it_fails(TUNERS[tuner], name, setting)) is not None:
            runs[runner] = run
            print(f"{name:8} {runner:20} {run['seconds']:6.1f} s, {run['timed']} of {run['tried']} timed", flush=True)
    configs = [dict(each) for each in dict.fromkeys(tuple(sorted(run["config"].items())) for run in runs.values())]
    if not configs or (times_us := unless_it_fails(neutral_times_us, name, configs)) is None:
        return runs
    for run in runs.values():
        run["time_us"] = times_us[configs.index(run["config"])]
    peers = [run for runner, run in runs.items() if runner.startswith("kernel_tuner")]
    for runner, run in runs.items():
        line = f"{name:8} {runner:20} {run['time_us']:8.1f} us with {run['config']}"
        if peers and runner.startswith("tunefork"):
            run["sooner"] = min(peer["seconds"] for peer in peers) / run["seconds"]
            run["slower"] = run["time_us"] / min(peer["time_us"] for peer in peers) - 1
            line += f": {run['sooner']:.1f} times sooner, and its winner takes {run['slower']:+.1%}"
        print(line, flush=True)
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kernel", choices=["matmul", "stencil"], help="only this one")
    parser.add_argument("--runner", action="append", choices=RUNNERS, help="only these")
    parser.add_argument("--skip-peer", action="store_true", help="leave Kernel Tuner out")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    runners = [each for each in options.runner or RUNNERS if each.startswith("tunefork") or not options.skip_peer]
    print(f"{len(os.sched_getaffinity(0))} cores", flush=True)
    figures = {}
    for name in [options.kernel] if options.kernel else ["matmul", "stencil"]:
        figures[name] = race(name, runners)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=1))
    return int(any("time_us" not in runs.get(runner, {}) for runs in figures.values() for runner in runners))


if __name__ == "__main__":
    sys.exit(main())
