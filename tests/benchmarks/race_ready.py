"""The ready matmul beside Helion's own, and over 14 shapes beside the configs of Triton's tutorial and cuBLAS."""

import functools
import math
import statistics

import torch
from kernels import SHAPE, SHAPES, assert_right, matmul_arguments, plain_matmul, ready, tiles
from neutral import floor_of, in_fresh_process, interleaved_us, over_floor, stopwatch

import tunefork

HELION_BUDGET_S = 100
TUTORIAL = [
    dict(zip(("BM", "BN", "BK", "num_stages", "num_warps"), values, strict=True))
    for values in [
        *[(128, 256, 64, 3, 8), (64, 256, 32, 4, 4), (128, 128, 32, 4, 4), (128, 64, 32, 4, 4)],
        *[(64, 128, 32, 4, 4), (128, 32, 32, 4, 4), (64, 32, 32, 5, 2), (32, 64, 32, 5, 2)],
        *[(128, 256, 128, 3, 8), (256, 128, 128, 3, 8), (256, 64, 128, 4, 4), (64, 256, 128, 4, 4)],
        *[(128, 128, 128, 4, 4), (128, 64, 64, 4, 4), (64, 128, 64, 4, 4), (128, 32, 64, 4, 4)],
    ]
]


def tune_ready(shapes, budget, seed):
    kernel = ready("matmul")
    seconds = stopwatch()
    results = tunefork.sweep(kernel, shapes, budget=budget, seed=seed).results
    outcome = {"seconds": seconds(), "floor": floor_of(results), "trials": sum(len(each.trials) for each in results)}
    assert all(each.checked == "reference" for each in results)
    return {**outcome, "winners": [(dict(each.shape), dict(each.best.config)) for each in results]}


def _launch(args, config):
    kernel = ready("matmul")
    launch = functools.partial(kernel.fn[kernel.grid], *args, **config)
    args[2].zero_()
    launch()
    assert_right(kernel.reference, args)
    return launch


def tune_helion(budget_s):
    from helion_matmul import kernel

    a, b, *_ = matmul_arguments(**SHAPE)
    tuned = kernel(autotune_effort="quick", autotune_budget_seconds=budget_s, autotune_random_seed=0)
    seconds = stopwatch()
    config = tuned.autotune((a, b), force=True)
    return {"seconds": seconds(), "config": config.to_json()}


def against_helion(options):
    outcomes = [
        in_fresh_process(tune_ready, [SHAPE], None, seed, cores=cores) for seed, cores in enumerate(options.runs)
    ]
    args = a, b, c, *_ = matmul_arguments(**SHAPE)
    launches = [functools.partial(torch.mm, a, b, out=c), *(_launch(args, each["winners"][0][1]) for each in outcomes)]
    peer_s = math.nan
    if options.peers:
        import helion
        from helion_matmul import kernel

        peer = in_fresh_process(tune_helion, HELION_BUDGET_S)
        peer_s, theirs = peer["seconds"], kernel(config=helion.Config.from_json(peer["config"]))
        launches.append(functools.partial(theirs, a, b))
    cublas_us, *times_us = interleaved_us(launches, 1000)
    yield f"cuBLAS: {cublas_us:.2f} us"
    if options.peers:
        yield f"Helion: {peer_s:.1f} s, {times_us[-1]:.2f} us with {' '.join(peer['config'].split())}"
    for cores, each, time_us in zip(options.runs, outcomes, times_us, strict=False):
        yield (
            f"tunefork, {cores} cores: {each['seconds']:.1f} s, {peer_s / each['seconds']:.1f}x, "
            f"{each['trials']} trials, {time_us:.2f} us with {tunefork.Config(each['winners'][0][1])}, "
            f"{over_floor(each['seconds'], each['floor'])}"
        )


def over_shapes(options):
    for cores in options.cores:
        ours = in_fresh_process(tune_ready, SHAPES, 10, 0, cores=cores)
        seconds = ours["seconds"]
        yield f"{cores} cores: {seconds:.0f} s, {ours['trials']} trials, {over_floor(seconds, ours['floor'])}"
        yield from compare_winners(ours["winners"])


def compare_winners(winners):
    """The tutorial gets the best of its configs at each shape, by the timer that judges."""
    calls = [matmul_arguments(**shape) for shape, _ in winners]
    fitting = [
        trial.config for trial in tunefork.tune(plain_matmul, calls[0], space=TUTORIAL, grid=tiles, store=False).ranked
    ]
    gains = []
    for args, (shape, config) in zip(calls, winners, strict=True):
        theirs = [functools.partial(plain_matmul[tiles], *args, **each) for each in fitting]
        launches = [_launch(args, config), functools.partial(torch.mm, *args[:2], out=args[2]), *theirs]
        ours_us, cublas_us, *tutorial_us = interleaved_us(launches, 100)
        gains.append((min(tutorial_us) / ours_us, cublas_us / ours_us))
        yield (
            f"{'x'.join(map(str, shape.values()))}: tunefork {ours_us:.1f} us, tutorial {min(tutorial_us):.1f} us, "
            f"cuBLAS {cublas_us:.1f} us, {tuple(map(int, config.values()))}"
        )
    tutorial, cublas = map(statistics.geometric_mean, zip(*gains, strict=True))
    yield f"{tutorial:.3f} times the tutorial's speed, and {cublas:.3f} times cuBLAS's"
