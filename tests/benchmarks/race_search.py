"""The time until a search has tried a config within 2% of the best of 1,920.

Each contender names its best few, and the leaders of an exhaustive run that it tried, with when and as which trial. All
those are timed in turns. So a contender gets credit for a config as soon as it has run it, even if it misjudged it.
"""

import contextlib
import functools
import itertools
import math
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
import time

import torch
import triton
from kernels import SHAPE, SPACE, matmul_arguments, plain_matmul, tiles
from neutral import floor_of, in_fresh_process, interleaved_us, over_floor, stopwatch

import tunefork
from tunefork_kernels import references

NAMED = 6
SHARED_BYTES = 227 << 10
# Of an exhaustive run, as `live.py` makes one. Optuna never ends by itself, so it is stopped once it has run the first.
LEADERS = [
    tunefork.Config(dict(zip(SPACE.tunables, values, strict=True)))
    for values in [(128, 128, 64, 4, 5, 8), (128, 128, 64, 8, 5, 8), (64, 256, 64, 4, 5, 8), (128, 128, 64, 8, 5, 1)]
]


def _hopeless(BM, BN, BK, num_warps, num_stages, GROUP_M):
    """The error of a config that cannot fit. Only the peers get this guard: they cannot cut a compile of minutes."""
    if 255 * 32 * num_warps < BM * BN:
        return triton.OutOfResources(BM * BN, 255 * 32 * num_warps, "registers")
    if (staged := 2 * (BM + BN) * BK * (num_stages - 1)) > SHARED_BYTES:
        return triton.OutOfResources(staged, SHARED_BYTES, "shared memory")
    return None


def _outcome(tried, seconds):
    """`tried` has each config's time and when it was first run, in that order."""
    best = sorted(tried, key=lambda config: tried[config][0])[:NAMED]
    named = [
        (at_s, number, dict(config))
        for number, (config, (time_us, at_s)) in enumerate(tried.items(), 1)
        if time_us < math.inf and (config in best or config in LEADERS)
    ]
    return {"seconds": seconds, "trials": len(tried), "named": named}


def search_tunefork(seed, _):
    args, tried = matmul_arguments(**SHAPE), {}

    class Arrivals(tunefork.Handler):
        def trial(self, trial):
            tried.setdefault(trial.config, time.perf_counter() - started)

    seconds, started = stopwatch(), time.perf_counter()
    settings = {"reference": references.matmul, "handlers": [Arrivals()], "seed": seed}
    result = tunefork.tune(plain_matmul, args, space=SPACE, grid=tiles, **settings)
    times_us = {trial.config: trial.time_us or math.inf for trial in result.trials}
    outcome = _outcome({config: (times_us[config], at_s) for config, at_s in tried.items()}, seconds())
    return {**outcome, "floor": floor_of([result])}


def _compile_for_optuna(wanted, compiled, ready):
    args = matmul_arguments(**SHAPE)
    ready.wait()
    for config in iter(wanted.get, None):
        with contextlib.suppress(Exception):  # Its launch meets the same error.
            plain_matmul.run(*args, grid=tiles, warmup=True, **config)
        compiled.put(config)


def _time_for_optuna(args, expected, config):
    """With a fifth of do_bench's usual time."""
    with contextlib.suppress(Exception):
        launch = functools.partial(plain_matmul[tiles], *args, **config)
        args[2].zero_()
        launch()
        torch.testing.assert_close(args[2].float(), expected, rtol=0.02, atol=0.5)
        return 1000 * triton.testing.do_bench(launch, warmup=5, rep=20, return_mode="median")
    return math.inf


def search_optuna(seed, patience_s):
    """TPE with a compile process for each core, started before the clock. No config is timed twice.

    One thread asks and times. With `n_jobs`, the others would hold the interpreter in the middle of its samples.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True))
    cores, spawn = len(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
    wanted, compiled, ready = spawn.Queue(), spawn.Queue(), spawn.Barrier(cores + 1)
    for _ in range(cores):
        spawn.Process(target=_compile_for_optuna, args=(wanted, compiled, ready), daemon=True).start()
    args, tried, waiting = matmul_arguments(**SHAPE), {}, {}
    expected = args[0].float() @ args[1].float()

    def tell(config, time_us):
        tried.setdefault(config, (time_us, time.perf_counter() - started))
        for trial in waiting.pop(config):
            study.tell(trial, time_us)

    def ask():
        trial = study.ask()
        values = {name: each[trial.suggest_int(name, 0, len(each) - 1)] for name, each in SPACE.tunables.items()}
        waiting.setdefault(config := tunefork.Config(values), []).append(trial)
        if config in tried:
            tell(config, tried[config][0])
        elif _hopeless(**config):
            tell(config, math.inf)
        elif len(waiting[config]) == 1:
            wanted.put(config)

    torch.cuda.synchronize()
    ready.wait()
    started = time.perf_counter()
    while LEADERS[0] not in tried and time.perf_counter() - started < patience_s:
        if len(waiting) < cores and compiled.empty():
            ask()
            continue
        with contextlib.suppress(queue.Empty):
            config = compiled.get(timeout=0.1)
            tell(config, _time_for_optuna(args, expected, config))
    return _outcome(tried, time.perf_counter() - started)


class _OutOfTime(BaseException):
    pass


def search_helion(seed, patience_s):
    """With the population of its quick effort. It tells no times, so what it ran is timed afterwards."""
    from helion.autotuner import EnumFragment, IntegerFragment, PowerOfTwoFragment
    from helion.autotuner.external import autotune

    args, ran = matmul_arguments(**SHAPE), {}
    default = {"BM": 64, "BN": 64, "BK": 32, "num_warps": 4}
    tunables = {
        name: PowerOfTwoFragment(min(SPACE.tunables[name]), max(SPACE.tunables[name]), default[name])
        for name in default
    }
    tunables.update(num_stages=IntegerFragment(2, 5, 3), GROUP_M=EnumFragment((8, 1)))

    def compile_config(given):
        config = tunefork.Config({name: given[name] for name in SPACE.tunables})

        def launch(a, b):
            ran.setdefault(config, None)
            if error := _hopeless(**config):
                raise error
            c = a.new_empty(SHAPE["M"], SHAPE["N"])
            plain_matmul[tiles](a, b, c, *SHAPE.values(), **config)
            ran[config] = ran[config] or time.perf_counter() - started
            return c

        return launch

    def stop(*_):
        raise _OutOfTime

    signal.signal(signal.SIGALRM, stop)
    torch.cuda.synchronize()
    started = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, patience_s)
    with contextlib.suppress(_OutOfTime):
        autotune(
            tunables,
            compile_config,
            args[:2],
            baseline_fn=torch.mm,
            algorithm="LFBOTreeSearch",
            initial_population=30,
            copies=2,
            autotune_random_seed=seed,
            autotune_baseline_atol=0.5,
            autotune_baseline_rtol=0.02,
            autotune_benchmark_subprocess=False,
            autotune_ignore_errors=True,
            autotune_progress_bar=False,
            autotune_log_level=40,
        )
    signal.setitimer(signal.ITIMER_REAL, 0)
    seconds, usable = time.perf_counter() - started, [config for config, at_s in ran.items() if at_s]
    launches = [functools.partial(plain_matmul[tiles], *args, **config) for config in usable]
    times_us = dict(zip(usable, interleaved_us(launches, 10), strict=True))
    return _outcome({config: (times_us.get(config, math.inf), at_s) for config, at_s in ran.items()}, seconds)


def race(options):
    """Optuna gets each seed and count of cores that tunefork gets. Helion compiles serially, and runs once."""
    planned = [(search_helion, 0, options.cores[0])] * options.peers
    for search in [search_optuna] * options.peers + [search_tunefork]:
        planned += [(search, seed, cores) for seed, cores in enumerate(options.runs)]
    finished = []
    for search, seed, cores in planned:
        try:
            outcome = in_fresh_process(search, seed, options.patience, cores=cores, limit_s=options.patience + 60)
        except (RuntimeError, subprocess.TimeoutExpired) as error:  # The others' searches are still worth timing.
            if search is search_tunefork:
                raise
            yield f"{search.__name__.removeprefix('search_')}: no result, as {error}"
        else:
            finished.append((search, cores, outcome))
            print(search.__name__, outcome, file=sys.stderr, flush=True)

    named = (config for _, _, outcome in finished for _, _, config in outcome["named"])
    configs = list(dict.fromkeys(map(tunefork.Config, itertools.chain(LEADERS, named))))
    args = matmul_arguments(**SHAPE)
    tunefork.tune(plain_matmul, args, space=configs, grid=tiles, store=False)  # It compiles them in parallel.
    launches = [functools.partial(plain_matmul[tiles], *args, **config) for config in configs]
    times_us = dict(zip(configs, interleaved_us(launches, 500), strict=True))
    yield f"the best: {(best_us := min(times_us.values())):.2f} us"
    if times_us[LEADERS[0]] > 1.02 * best_us:
        raise RuntimeError("Optuna was stopped at a config that is not the best on this card: renew LEADERS")
    for search, cores, outcome in finished:
        gaps = [(times_us[tunefork.Config(config)] / best_us - 1, *when) for *when, config in outcome["named"]]
        close = [(at_s, number) for gap, at_s, number in gaps if gap <= 0.02]
        line = "within 2% after {:.1f} s, at trial {}".format(*min(close)) if close else "never within 2%"
        line += "; its best is {:+.1%}, after {:.1f} s, at trial {}".format(*min(gaps)) if gaps else ""
        line += f"; it ended after {outcome['seconds']:.1f} s and {outcome['trials']} trials"
        line += f", {over_floor(outcome['seconds'], outcome['floor'])}" if "floor" in outcome else ""
        yield f"{search.__name__.removeprefix('search_')}, {cores} cores: {line}"
