"""Unedited kernel libraries, stock and under `tunefork run`. It needs a GPU, fla-core 0.6.2 and liger-kernel 0.8.7.

    python tests/benchmarks/libraries.py [gated_delta_rule gla liger] [--runs tunefork tunefork stock-compiled]

Each run is a fresh process. The first of each side has empty caches and an empty store; `stock-compiled` has tunefork's
binaries, which saves minutes where only results matter. The first step is one forward and backward pass, from the call
until the GPU is done, and the steady step is the median of 200 more. Outputs and gradients are compared by the norm of
their difference.
"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from neutral import in_fresh_process

MAX_DIFFERENCE = 0.01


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


def work(name, path):
    torch.manual_seed(0)
    parts = [make() for make in WORKLOADS[name]]
    leaves = [[each.requires_grad_() for each in inputs if each.is_floating_point()] for _, inputs in parts]

    def step():
        torch.cuda.synchronize()
        started, results = time.perf_counter(), []
        for (fn, inputs), wanted in zip(parts, leaves, strict=True):
            output = fn(*inputs)
            results += [output.detach(), *(torch.autograd.grad(output, wanted, output.detach()) if wanted else ())]
        torch.cuda.synchronize()
        return time.perf_counter() - started, results

    first_s, results = step()
    torch.save(results, path)
    print(json.dumps({"first_s": first_s, "steady_ms": 1000 * statistics.median(step()[0] for _ in range(200))}))


def difference(folder):
    """The largest between any two kinds of run so far."""
    saved = [torch.load(path, weights_only=True) for path in folder.glob("*.pt")]
    pairs = (pair for runs in itertools.combinations(saved, 2) for pair in zip(*runs, strict=True))
    return max(
        (((a.double() - b.double()).norm() / b.double().norm()).nan_to_num(1).item() for a, b in pairs), default=0
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["stock", "tunefork", "tunefork"])
    parser.add_argument("--keep", help="a folder for caches and results, which a later call goes on from")
    parser.add_argument("--save-to", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.save_to:
        return work(options.workloads[0], options.save_to)
    worst = 0.0
    with tempfile.TemporaryDirectory() as empty:
        for name, kind in itertools.product(options.workloads, options.runs):
            (whose, tuned), folder = RUNS[kind], Path(options.keep or empty, name)
            folder.mkdir(parents=True, exist_ok=True)
            prefix = [sys.executable, "-m", "tunefork", "run", "--"] * tuned
            arguments = (__file__, name, "--save-to", folder / f"{kind}.pt")
            run = in_fresh_process(*arguments, folder=folder / whose, prefix=prefix)
            worst = max(worst, differ := difference(folder))
            print(
                f"{name:<17} {kind:<15} first step {run['first_s']:6.1f} s, "
                f"steady {run['steady_ms']:.3f} ms, results differ by {differ:.1e}",
                flush=True,
            )
    return worst > MAX_DIFFERENCE


if __name__ == "__main__":
    sys.exit(main())
