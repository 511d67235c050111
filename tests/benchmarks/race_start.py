"""Starts that do not wait: mode `background`, a store with no binaries, a bundle, and a server that meets new keys.

`race.py` runs these on a GPU. Run by itself, this file needs none: the tests' scripted driver then takes the launches
and runs nothing. Compiles and the host's work are real, while kernel times, winners and results mean nothing.
"""

import contextlib
import functools
import gc
import itertools
import math
import os
import statistics
import sys
import tempfile
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import libraries
import torch
import triton
from kernels import LISTS, matmul_arguments, plain_matmul, tiles
from neutral import floor_of, in_fresh_process, over_floor, stopwatch

import tunefork
from tunefork import kit

WORKLOADS = ("gated_delta_rule", "gla")
NEW_KEYS, CALLS_BETWEEN = 50, 200
# Triton takes seconds for each, and all alike.
TRITONS_KEYS = 3
IS_SCRIPTED = "DRIVER_LOG" in os.environ


def use_scripted_card():
    """Has PyTorch, Triton and the workloads take the host for an H100. Tensors are small, as they lie in its memory."""
    from support.card.scripted_card import plug_in

    plug_in()
    driver = triton.runtime.driver.active
    driver.get_active_torch_device = lambda: torch.device("cpu")
    driver.get_benchmarker = lambda: lambda call, quantiles: [call() or 1.0] * 3
    card = types.SimpleNamespace(
        name="NVIDIA H100", major=9, minor=0, multi_processor_count=132, shared_memory_per_block_optin=232448
    )
    answers = {"get_device_properties": card, "get_device_capability": (9, 0), "get_device_name": card.name}
    answers.update(synchronize=None, current_device=0, device=contextlib.nullcontext())
    vars(torch.cuda).update({name: lambda *_, answer=answer: answer for name, answer in answers.items()})
    libraries.normal = lambda *shape: torch.randn((1, 128, 2, *shape[3:]), dtype=torch.bfloat16)


def operands(M):
    if not IS_SCRIPTED:
        return matmul_arguments(M)
    a, b = (torch.ones(shape, dtype=torch.bfloat16) for shape in ((M, 64), (64, 512)))
    return a, b, a.new_zeros(M, 512), M, 512, 64


def under(*arguments):
    return [sys.executable, "-m", "tunefork", *map(str, arguments), "--"]


IN_BACKGROUND = under("run", "--mode", "background")


def steps(name, path, waits=False):
    """Steps until nothing is pending. The first one's results are saved, and each later one's is compared with them.

    If it `waits`, the first step is a warm-up that ends with `tunefork.wait()`.
    """
    torch.manual_seed(0)
    ((fn, inputs),) = (make() for make in libraries.WORKLOADS[name])
    wanted = [each.requires_grad_() for each in inputs]

    def step():
        output = fn(*inputs)
        return [output.detach(), *torch.autograd.grad(output, wanted, output.detach())]

    seconds = stopwatch()
    first, first_s, count, worst = step(), seconds(), 1, 0.0
    if waits:
        tunefork.wait()
    while kit.slices.is_busy:
        differences = [(a.float() - b.float()).norm() / b.float().norm() for a, b in zip(step(), first, strict=True)]
        count, worst = count + 1, max(worst, torch.stack(differences).nan_to_num(1).max().item())
    outcome = {"first_s": first_s, "tuned_s": seconds(), "steps": count, "worst": worst}
    torch.save(first, path)
    return outcome


def winners_against(ours, theirs):
    """Each key's winner in one store, timed by the trials of another: the worst and the total, over that one's best."""
    results = {(each.kernel, repr(each.key)): each.result for each in tunefork.stored(store=theirs)}
    pairs = []
    for each in tunefork.stored(store=ours):
        result = results[each.kernel, repr(each.key)]
        (trial,) = (trial for trial in result.trials if trial.config == each.result.best.config)
        pairs.append((trial.time_us or math.inf, result.best.time_us))
    slower = [f"{mine:.1f} us for {best:.1f}" for mine, best in pairs if mine > 1.02 * best]
    worst, total = max(mine / best for mine, best in pairs), sum(each[0] for each in pairs) / sum(e[1] for e in pairs)
    return f"winners {total - 1:+.1%} in total and {worst - 1:+.1%} at worst; of {len(pairs)}, over 2%: {slower}"


def long_runs(options, top):
    """Stock's first steps, each alone on the GPU, and ours on few cores, which run side by side if there is room."""
    stock = [(name, "stock") for name in WORKLOADS if options.peers]
    outcomes = {(name, who): in_fresh_process(steps, name, f"{top}/{name}/{who}.pt") for name, who in stock}
    runs = [(name, cores) for name in WORKLOADS for cores in options.cores[1:]]
    starts = list(itertools.accumulate((cores for _, cores in runs), initial=0))
    is_roomy = 2 * starts[-1] <= options.cores[0]

    def run(name, cores, start):
        how = {"cores": cores, "first_core": start * is_roomy, "prefix": IN_BACKGROUND}
        return (name, cores), in_fresh_process(steps, name, f"{top}/{name}/{cores}.pt", **how)

    with ThreadPoolExecutor(len(runs) if is_roomy and runs else 1) as threads:
        return outcomes | dict(threads.map(lambda each, start: run(*each, start), runs, starts))


def background(options):
    """Mode `tune` gives the compile floor, the times by which the winners are judged, and the store to deploy."""
    with tempfile.TemporaryDirectory() as top:
        for name in WORKLOADS:
            Path(top, name).mkdir()
        outcomes, most = long_runs(options, top), options.cores[0]
        for name in WORKLOADS:
            folder, run = Path(top, name), functools.partial(in_fresh_process, steps, name)
            stock_s = outcomes[name, "stock"]["first_s"] if options.peers else math.nan
            tune_s = run(f"{folder}/tune.pt", folder=folder / "tune", prefix=under("run"))["first_s"]
            yield f"{name}: the first step takes {stock_s:.1f} s with stock Triton, and {tune_s:.1f} s in mode tune"
            outcomes[name, most] = run(f"{folder}/{most}.pt", folder=folder / "ours", prefix=IN_BACKGROUND)
            tuned = folder / "tune/tunefork_store"
            floor = floor_of(each.result for each in tunefork.stored(store=tuned))
            for cores in options.cores:
                ours = outcomes[name, cores]
                differ = max(ours["worst"], libraries.difference(folder))
                assert IS_SCRIPTED or differ <= libraries.MAX_DIFFERENCE
                yield (
                    f"{name}, {cores} cores: first step {ours['first_s']:.1f} s, {stock_s / ours['first_s']:.1f}x; "
                    f"tuned after {ours['steps']} steps and {ours['tuned_s']:.1f} s, at "
                    f"{over_floor(ours['tuned_s'], {**floor, 'cores': cores})}; results differ by {differ:.0e}"
                )
            waited_s = run(f"{folder}/waited.pt", True, prefix=IN_BACKGROUND)["tuned_s"]
            yield f"{name}, {most} cores: with wait(), tuned after {waited_s:.1f} s, at {over_floor(waited_s, floor)}"
            yield f"{name}, {most} cores: {winners_against(folder / 'ours/tunefork_store', tuned)}"
            yield deploying(name, folder)


def deploying(name, folder):
    """Starts from what mode `tune` has left in the folder."""
    run, bundle, built = functools.partial(in_fresh_process, steps, name), folder / "app.bundle", folder / "tune"
    store = ["--mode", "frozen", "--store", built / "tunefork_store"]
    warm_s = run(f"{folder}/warm.pt", folder=built, prefix=under("run", *store))["first_s"]
    store_s = run(f"{folder}/store.pt", prefix=under("run", *store))["first_s"]
    run(f"{folder}/built.pt", folder=built, prefix=under("bundle", "-o", bundle))
    strictly = ["--mode", "frozen", "--no-store", "--on-miss", "error", "--bundle", bundle]
    bundle_s = run(f"{folder}/bundle.pt", prefix=under("run", *strictly))["first_s"]
    assert IS_SCRIPTED or libraries.difference(folder) <= libraries.MAX_DIFFERENCE
    return (
        f"{name}: warm restart {warm_s:.2f} s, a store alone {store_s:.2f} s, a bundle of "
        f"{bundle.stat().st_size / 1e6:.1f} MB {bundle_s:.2f} s ({bundle_s / warm_s:.2f} of the first)"
    )


def serve(who):
    """The time that each call takes on the host, with the GPU idle before it. M is a multiple of 16 throughout."""
    autotune = triton.autotune if who == "triton" else functools.partial(tunefork.autotune, mode=who)
    kernel, new_ms, known_ms = autotune(LISTS["matmul"], ["M"])(plain_matmul), [], []

    collections, in_collector_ms = [], []
    gc.callbacks.append(lambda phase, about: about["generation"] == 2 and collections.append(time.perf_counter()))

    def call_ms(args):
        torch.cuda.synchronize()
        started, seen = time.perf_counter(), len(collections)
        kernel[tiles](*args)
        took_ms = 1000 * (time.perf_counter() - started)
        in_collector_ms.extend([round(took_ms)] * (len(collections) > seen))
        return took_ms

    for key in range(1, 1 + (TRITONS_KEYS if who == "triton" else NEW_KEYS)):
        new_ms.append(call_ms(args := operands(16 * key)))
        known_ms += [call_ms(args) for _ in range(CALLS_BETWEEN)]
    while kit.slices.is_busy:
        known_ms.append(call_ms(args))
    stalls_ms = [each for each in known_ms if each > 1] or [0]
    return {"first_ms": new_ms[0], "new_ms": new_ms[1:], "stalls_ms": stalls_ms, "collecting_ms": in_collector_ms}


def serving(options):
    """Triton finds the binaries that mode `tune` has compiled."""
    with tempfile.TemporaryDirectory() as compiled:
        folders = {"background": None, "tune": compiled, **({"triton": compiled} if options.peers else {})}
        outcomes = {who: in_fresh_process(serve, who, folder=folder) for who, folder in folders.items()}
    for who, outcome in outcomes.items():
        new, stalls = outcome["new_ms"], outcome["stalls_ms"]
        yield (
            f"{who}: the first call {outcome['first_ms']:.0f} ms; a new key {statistics.median(new):.0f} ms, at worst "
            f"{max(new):.0f}; {len(stalls)} other calls over 1 ms, median {statistics.median(stalls):.0f}, at worst "
            f"{max(stalls):.0f}, {sum(each > 50 for each in stalls)} over 50; calls with a full collection took "
            f"{outcome['collecting_ms']}"
        )


if IS_SCRIPTED:
    use_scripted_card()
elif __name__ == "__main__":
    sys.path.append(tests := str(Path(__file__).parents[1]))
    from support.card.library import build

    with tempfile.TemporaryDirectory() as driver_folder:
        os.environ.update(build(Path(driver_folder)), DRIVER_LOG=os.devnull, PYTHONPATH=tests)
        IS_SCRIPTED, chosen = True, types.SimpleNamespace(peers=True, cores=[len(os.sched_getaffinity(0))])
        for race in sys.argv[1:] or ["background", "serving"]:
            for line in globals()[race](chosen):
                print(f"[{race}] {line}", flush=True)
