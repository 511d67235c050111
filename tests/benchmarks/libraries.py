"""Unedited kernel libraries, stock and under `tunefork run`. It needs a GPU, fla-core 0.6.2 and liger-kernel 0.8.7.

    python tests/benchmarks/libraries.py [gated_delta_rule gla liger] [--runs tunefork tunefork stock-compiled]

Each run is a fresh process. The first of each side has empty caches and an empty store; `stock-compiled` has tunefork's
binaries, which saves minutes where only results matter. The first step is one forward and backward pass, from the call
until the GPU is done, and the steady step is the median of 200 more. Outputs and gradients are compared by the norm of
their difference.
"""

import argparse
import itertools
import math
import os
import statistics
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from neutral import floor_of, in_fresh_process, over_floor, stopwatch

import tunefork

MAX_DIFFERENCE = 0.01
TAKEOVER = [sys.executable, "-m", "tunefork", "run", "--"]


def normal(*shape, scale=1.0):
    return scale * torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def gated_delta_rule():
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    q, k, v = (normal(2, 2048, 16, 128) for _ in range(3))
    inputs = [q, k, v, F.logsigmoid(normal(2, 2048, 16).float()), normal(2, 2048, 16).sigmoid()]
    return lambda *inputs: chunk_gated_delta_rule(*inputs, use_qk_l2norm_in_kernel=True)[0], inputs


def gla():
    from fla.ops.gla import chunk_gla

    q, k, v, g = (normal(2, 2048, 16, 128) for _ in range(4))
    return lambda *inputs: chunk_gla(*inputs)[0], [q, k, v, F.logsigmoid(g) / 16]


def liger_dyt():
    from liger_kernel.ops.dyt import LigerDyTFunction

    return LigerDyTFunction.apply, [normal(4096, 4096), normal(1), normal(4096), normal(4096)]


def liger_mlp():
    from liger_kernel.ops.mlp import LigerMLPFunction

    weights = [normal(*shape, scale=0.03) for shape in ((4096, 1024), (4096, 1024), (1024, 4096))]
    return LigerMLPFunction.apply, [normal(2, 1024, 1024), *weights]


def liger_moe():
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    scores, experts = normal(2048, 8).softmax(1).topk(2)
    weights = [normal(8, 4096, 1024, scale=0.03), normal(8, 1024, 2048, scale=0.03)]
    return LigerFusedMoEFunction.apply, [normal(2048, 1024), *weights, experts.int(), scores]


def liger_int2():
    from liger_kernel.ops.experimental.mm_int8int2 import matmul

    a = torch.randint(-127, 127, (1024, 2048), device="cuda", dtype=torch.int8)
    return matmul, [a, torch.randint(0, 255, (512, 1024), device="cuda", dtype=torch.uint8)]


WORKLOADS = {
    "gated_delta_rule": [gated_delta_rule],
    "gla": [gla],
    "liger": [liger_dyt, liger_mlp, liger_moe, liger_int2],
}
# For each kind of run: whose caches it has, and whether it is under `tunefork run`.
RUNS = {"stock": ("theirs", False), "tunefork": ("ours", True), "stock-compiled": ("ours", False)}


def work(name, path, ahead=False):
    torch.manual_seed(0)
    parts = [make() for make in WORKLOADS[name]]

    def step():
        seconds, results = stopwatch(), []
        for fn, inputs in parts:
            wanted = [each.requires_grad_() for each in inputs if each.is_floating_point()]
            output = fn(*inputs)
            results += [output.detach(), *(torch.autograd.grad(output, wanted, output.detach()) if wanted else ())]
        return seconds(), results

    seconds = stopwatch()
    if ahead:
        with tunefork.compile_ahead():
            step()
    pass_s, results, first_s = seconds(), step()[1], seconds()
    torch.save(results, path)
    steady_ms = 1000 * statistics.median(step()[0] for _ in range(200))
    tuned = [each.result for each in tunefork.stored()] if os.path.exists(os.environ["TUNEFORK_STORE"]) else []
    outcome = {"first_s": first_s, "pass_s": pass_s, "steady_ms": steady_ms, "floor": tuned and floor_of(tuned)}
    return {**outcome, "checked": sum(each.checked is not None for each in tuned), "tuned": len(tuned)}


def difference(folder):
    """The largest between any two kinds of run so far."""
    saved = [torch.load(path, weights_only=True) for path in folder.glob("*.pt")]
    pairs = (pair for runs in itertools.combinations(saved, 2) for pair in zip(*runs, strict=True))
    return max(
        (((a.double() - b.double()).norm() / b.double().norm()).nan_to_num(1).item() for a, b in pairs), default=0
    )


def race(options):
    """fla's cold start. A run that compiles ahead has no compile times, so its floor is the plain run's."""
    with tempfile.TemporaryDirectory() as folder:

        def run(label, ahead=False, **settings):
            outcome = in_fresh_process(work, "gated_delta_rule", f"{folder}/{label}.pt", ahead, **settings)
            differ = difference(Path(folder))
            assert differ <= MAX_DIFFERENCE
            assert outcome["checked"] == outcome["tuned"]
            text = f"{label}: {outcome['first_s']:.1f} s, steady {outcome['steady_ms']:.2f} ms, differs by {differ:.0e}"
            return outcome, text + f", the pass {outcome['pass_s']:.2f} s" * ahead

        stock_s, floor = math.nan, None
        if options.peers:
            stock, text = run("stock")
            stock_s = stock["first_s"]
            yield text
        for cores, kind in [(options.cores[0], "plain"), *((cores, "ahead") for cores in options.cores)]:
            ours, text = run(f"tunefork, {kind}, {cores} cores", kind == "ahead", cores=cores, prefix=TAKEOVER)
            floor = {**(floor or ours["floor"]), "cores": cores}
            yield f"{text}, {stock_s / ours['first_s']:.1f}x, {over_floor(ours['first_s'], floor)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["stock", "tunefork", "tunefork"])
    parser.add_argument("--keep", help="a folder for caches and results, which a later call goes on from")
    options = parser.parse_args()
    worst = 0.0
    with tempfile.TemporaryDirectory() as empty:
        for name, kind in itertools.product(options.workloads, options.runs):
            (whose, tuned), folder = RUNS[kind], Path(options.keep or empty, name)
            folder.mkdir(parents=True, exist_ok=True)
            run = in_fresh_process(work, name, f"{folder}/{kind}.pt", folder=folder / whose, prefix=TAKEOVER * tuned)
            worst = max(worst, differ := difference(folder))
            print(
                f"{name:<17} {kind:<15} first step {run['first_s']:6.1f} s, "
                f"steady {run['steady_ms']:.3f} ms, results differ by {differ:.1e}",
                flush=True,
            )
    return worst > MAX_DIFFERENCE


if __name__ == "__main__":
    sys.exit(main())
