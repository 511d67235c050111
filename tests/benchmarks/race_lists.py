"""`tunefork.autotune` beside `triton.autotune` on a given list of configs: cold, at a new shape, and at a launch."""

import functools
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import triton
from kernels import LISTS, assert_right, listed, matmul_arguments, plain_matmul, tiles
from neutral import floor_of, in_fresh_process, interleaved_us, over_floor, stopwatch

import tunefork
from tunefork.kit import usable_cores

ROWS = (512, 1024, 2048)
# Longer than an idle GPU worker waits.
PAUSE_S = 6.0


def page_in():
    """Not counted. It brings the compilers and libraries into the page cache, for both sides."""
    fn, grid, args, _ = listed("rmsnorm")
    tunefork.autotune(LISTS["rmsnorm"][:2], [])(fn)[grid](*args)


def tune_cold(name, who):
    fn, grid, args, reference = listed(name)
    kernel = (tunefork if who == "tunefork" else triton).autotune(LISTS[name], key=[])(fn)
    seconds = stopwatch()
    if who == "AsyncCompileMode":
        with ThreadPoolExecutor(usable_cores()) as threads, triton.AsyncCompileMode(threads):
            for config in LISTS[name]:
                fn.run(*args, grid=grid, warmup=True, **config.all_kwargs())
    kernel[grid](*args)
    outcome = {"seconds": seconds(), "config": kernel.best_config.all_kwargs()}
    assert_right(reference, args)
    if who == "tunefork":
        (result,) = kernel.results.values()
        assert result.checked
        assert len(result.trials) == len(LISTS[name])
        arrivals = sorted(trial.finished_s for trial in result.trials)
        outcome.update(floor=floor_of([result]), trials_at=f"trials from {arrivals[0]:.2f} to {arrivals[-1]:.2f} s")
    return outcome


def cold(options):
    for name in options.lists:
        runs = [(who, None) for who in ("triton.autotune", "AsyncCompileMode") if options.peers]
        runs += [("tunefork", cores) for cores in options.runs]
        outcomes = [in_fresh_process(tune_cold, name, who, cores=cores) for who, cores in runs]
        fn, grid, args, _ = listed(name)
        times_us = interleaved_us([functools.partial(fn[grid], *args, **each["config"]) for each in outcomes], 300)
        for (who, cores), each, time_us in zip(runs, outcomes, times_us, strict=True):
            line = f"{name}, {who}: {each['seconds']:.2f} s, {outcomes[0]['seconds'] / each['seconds']:.1f}x"
            line += f", winner {time_us:.1f} us ({time_us / times_us[0] - 1:+.1%})"
            if cores:
                line += f", {cores} cores, {over_floor(each['seconds'], each['floor'])}, {each['trials_at']}"
            yield line


def _decorated(library, **settings):
    return library.autotune(LISTS["matmul"], key=["M", "N", "K"], **settings)(plain_matmul)


def tune_new_shapes(who):
    """Right after another shape, so all is compiled and loaded. tunefork then tunes one more after a pause."""

    def tune(rows):
        args = matmul_arguments(rows)
        seconds = stopwatch()
        kernel[tiles](*args)
        return seconds(), kernel.best_config.all_kwargs()

    if who == "triton":
        kernel = _decorated(triton)
        for config in kernel.configs:
            plain_matmul[tiles](*matmul_arguments(16), **config.all_kwargs())
        return [tune(rows) for rows in ROWS]
    with tempfile.TemporaryDirectory() as store:
        kernel = _decorated(tunefork, store=store)
        outcomes = [tune(rows) for rows in (4096, *ROWS)][1:]
        time.sleep(PAUSE_S)
        return [*outcomes, tune(1536)]


def time_launches():
    """The least of 30 turns of 500 launches, on a shape so small that the GPU keeps up."""
    args = matmul_arguments(64, 64, 64)
    ours, theirs = _decorated(tunefork, mode="frozen", store=False), _decorated(triton)
    ours[tiles](*args)
    theirs.cache.update(ours.cache)
    turns = [(kernel, grid, []) for grid in (tiles, (1,)) for kernel in (ours, theirs)]
    for _ in range(30):
        for kernel, grid, times_us in turns:
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(500):
                kernel[grid](*args)
            times_us.append((time.perf_counter() - started) / 500 * 1e6)
    return [min(times_us) for _, _, times_us in turns]


def warm(options):
    with tempfile.TemporaryDirectory() as compiled:
        runs = [in_fresh_process(tune_new_shapes, "tunefork", cores=cores, folder=compiled) for cores in options.cores]
        peer = in_fresh_process(tune_new_shapes, "triton", folder=compiled) if options.peers else runs[0]
        ours_us, theirs_us, *fixed_us = in_fresh_process(time_launches, folder=compiled)
    for cores, run in zip(options.cores, runs, strict=True):
        ratios = []
        for rows, (ours_s, ours), (theirs_s, theirs) in zip(ROWS, run, peer, strict=False):
            args = matmul_arguments(rows)
            pair_us = interleaved_us([functools.partial(plain_matmul[tiles], *args, **c) for c in (ours, theirs)], 300)
            ratios.append(theirs_s / ours_s)
            loss = pair_us[0] / pair_us[1] - 1
            yield f"M={rows}: triton {theirs_s:.2f} s, tunefork {ours_s:.3f} s, winner {loss:+.1%}"
        yield f"a new shape, {cores} cores: {statistics.median(ratios):.1f}x; after a pause {run[-1][0]:.2f} s"
    for grid, (ours, theirs) in {"function": (ours_us, theirs_us), "tuple": fixed_us}.items():
        yield f"a launch, the grid a {grid}: triton {theirs:.1f} us, tunefork {ours:.1f} us, {ours / theirs:.2f} of it"
