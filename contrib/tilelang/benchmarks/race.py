"""Races tunefork against TileLang's own autotuner, on the matmul of kernels.py. It needs a GPU.

    python race.py [--skip-peer] [--runner tunefork --runner tilelang:nvrtc] [--patience 150] [--json FILE]

Each runner has a fresh process and empty caches. The clock covers the tuner's own call, once the imports are done, the
arguments made and a CUDA context open. tunefork's workers start inside it, and import TileLang there.

`tunefork` is the default search, and `tunefork:exhaustive` tries the whole list. Both check every config by vote.
`tilelang:BACKEND` is TileLang's autotuner with that execution backend, at its quickest: it uses all cores, checks no
answers, keeps its inputs, times while it compiles, and gives up on slow configs. It compiles each config alone. Groups
compile sooner, but then the one thread that times them links each config with its whole group, which takes far longer.
A peer that is not done after `--patience` seconds is stopped.

One more process then compiles with plain TileLang each winner, and each config that led one of tunefork's runs. It
checks them against PyTorch, and times them in turns. A run has arrived once its leader is within 2% of the peer's best
winner, and stays there. That time is set against the peer's quickest run.
"""

import argparse
import functools
import json
import math
import os
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[3] / "tests" / "benchmarks"))

import kernels
import torch
from neutral import interleaved_us, unless_it_fails

RUNNERS = ("tunefork", "tunefork:exhaustive", "tilelang:tvm_ffi", "tilelang:nvrtc")
CORES = len(os.sched_getaffinity(0))
ROUNDS = 200
WITHIN = 1.02
PLACE = "cuda"


def load():
    torch.manual_seed(0)
    args = kernels.make_args(kernels.SHAPE, "float16", PLACE)
    torch.cuda.synchronize()
    return args


def with_tunefork(strategy):
    import tunefork

    args = load()
    times_us, leaders = {}, []

    class Leaders(tunefork.Handler):
        def trial(self, trial):
            times_us[trial.config] = trial.time_us if trial.status == "ok" and trial.time_us else math.inf
            best = min(times_us, key=times_us.get)
            if times_us[best] < math.inf and (not leaders or leaders[-1][1] != best):
                leaders.append((time.perf_counter() - started, dict(best)))

    target, started = kernels.matmul, time.perf_counter()
    settings = {"space": target.space, "strategy": strategy or "auto", "handlers": [Leaders()]}
    result = tunefork.tune(target.fn, args, kernels.SHAPE, **settings)
    seconds, config = time.perf_counter() - started, dict(result.best.config)
    wrong = [f"{dict(trial.config)}: {trial.error}" for trial in result.trials if trial.status in ("wrong", "crash")]
    leaders.append((seconds, config))
    return {"seconds": seconds, "config": config, "tried": len(result.trials), "leaders": leaders, "wrong": wrong}


def with_tilelang(backend):
    import tilelang
    from tilelang.autotuner import AutoTuner

    args = load()
    configs = [dict(each) for each in kernels.matmul.space]
    tilelang.env.TILELANG_AUTO_TUNING_CPU_COUNTS = str(CORES)
    started = time.perf_counter()
    tuner = AutoTuner.from_kernel(kernels.product, configs).set_compile_args(out_idx=[-1], execution_backend=backend)
    tuner.set_profile_args(supply_prog=lambda parameters: list(args), skip_check=True, cache_input_tensors=True)
    result = tuner.run(use_pipeline=True, early_stop=True)
    return {"seconds": time.perf_counter() - started, "config": result.config, "tried": len(configs)}


TUNERS = {"tunefork": with_tunefork, "tilelang": with_tilelang}


def neutral_times_us(configs):
    """The time of each config, once it has given PyTorch's answer."""
    args = load()
    compiled, expected = kernels.matmul.fn.par_compile(configs, CORES), torch.matmul(*args)
    for kernel in compiled:
        torch.testing.assert_close(kernel(*args), expected, rtol=1e-2, atol=0.2)
    return interleaved_us([functools.partial(kernel, *args) for kernel in compiled], ROUNDS)


def arrival_s(leaders, limit_us):
    """When the leader came within the limit for good. None if the winner is not."""
    arrived = None
    for seconds, _, time_us in leaders:
        arrived = None if time_us > limit_us else arrived or seconds
    return arrived


def race(runners, patience_s):
    runs = {}
    for runner in runners:
        tuner, _, setting = runner.partition(":")
        if run := unless_it_fails(TUNERS[tuner], setting, limit_s=patience_s if tuner == "tilelang" else None):
            runs[runner] = run
            print(f"{runner:20} {run['seconds']:6.1f} s, {run['tried']} tried", *run.get("wrong", ()), flush=True)
    met = [config for run in runs.values() for _, config in run.get("leaders", [(0, run["config"])])]
    configs = [dict(each) for each in dict.fromkeys(tuple(sorted(config.items())) for config in met)]
    if configs and (times_us := unless_it_fails(neutral_times_us, configs)) is not None:
        for run in runs.values():
            run["time_us"] = times_us[configs.index(run["config"])]
            run["leaders"] = [(*each, times_us[configs.index(each[1])]) for each in run.get("leaders", ())]
        report(runs)
    return runs


def report(runs):
    peers = [run for runner, run in runs.items() if runner.startswith("tilelang")]
    best_us = min(run["time_us"] for run in peers or runs.values())
    for runner, run in runs.items():
        print(f"{runner:20} {run['time_us']:6.1f} us ({run['time_us'] / best_us - 1:+.1%}) with {run['config']}")
        if not run["leaders"]:
            continue
        run["arrival_s"] = arrival_s(run["leaders"], WITHIN * best_us)
        for what, seconds in (("within 2%", run["arrival_s"]), ("done", run["seconds"])):
            line = f"    {what}: never" if seconds is None else f"    {what} after {seconds:.1f} s"
            if peers and seconds is not None:
                line += f", {min(peer['seconds'] for peer in peers) / seconds:.1f} times sooner than the peer"
            print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runner", action="append", help=f"in place of {', '.join(RUNNERS)}")
    parser.add_argument("--skip-peer", action="store_true", help="leave TileLang out: the best winner is the mark")
    parser.add_argument("--patience", type=float, help="seconds after which a peer is stopped")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    if unknown := [each for each in options.runner or () if each.partition(":")[0] not in TUNERS]:
        parser.error(f"no runner is called {unknown[0]}")
    runners = [each for each in options.runner or RUNNERS if each.startswith("tunefork") or not options.skip_peer]
    print(f"{CORES} cores", flush=True)
    runs = race(runners, options.patience)
    if options.json:
        options.json.write_text(json.dumps(runs, indent=1))
    return int(any("time_us" not in runs.get(runner, {}) for runner in runners))


if __name__ == "__main__":
    sys.exit(main())
