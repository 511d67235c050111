"""Unedited kernel libraries, stock and under `tunefork run`. It needs a GPU, fla-core 0.6.2 and liger-kernel 0.8.7.

    python tests/benchmarks/libraries.py [gated_delta_rule gla liger_dyt liger_mlp liger_moe liger_int2] [--no-stock]

Each run is a fresh process. A cold one has empty compiler caches and an empty store. The first step is one forward and
backward pass, from the call until the GPU is done, and the steady step is the median of 200 more. Outputs and gradients
are compared with stock's by the norm of their difference.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch
import torch.nn.functional as F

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


WORKLOADS = {each.__name__: each for each in (gated_delta_rule, gla, liger_dyt, liger_mlp, liger_moe, liger_int2)}


def work(name, path):
    torch.manual_seed(0)
    fn, inputs = WORKLOADS[name]()
    leaves = [each.requires_grad_() for each in inputs if each.is_floating_point()]

    def step():
        torch.cuda.synchronize()
        started = time.perf_counter()
        output = fn(*inputs)
        gradients = torch.autograd.grad(output, leaves, output.detach()) if leaves else ()
        torch.cuda.synchronize()
        return time.perf_counter() - started, [output.detach(), *gradients]

    first_s, results = step()
    torch.save(results, path)
    print(json.dumps({"first_s": first_s, "steady_ms": 1000 * statistics.median(step()[0] for _ in range(200))}))


def in_fresh_process(name, folder, prefix):
    caches = {"TRITON_CACHE_DIR": f"{folder}/triton", "TUNEFORK_STORE": f"{folder}/store"}
    command = [*prefix, sys.executable, __file__, name, "--save-to", f"{folder}/results.pt"]
    done = subprocess.run(command, env={**os.environ, **caches}, stdout=subprocess.PIPE, check=True)
    return {
        **json.loads(done.stdout.splitlines()[-1]),
        "results": torch.load(f"{folder}/results.pt", weights_only=True),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--no-stock", action="store_true", help="leave out the slow side")
    parser.add_argument("--save-to", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.save_to:
        return work(options.workloads[0], options.save_to)
    tuned, worst = [sys.executable, "-m", "tunefork", "run", "--"], 0.0
    print(torch.cuda.get_device_name())
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours:
            runs = {"stock, cold": (theirs, []), "tunefork, cold": (ours, tuned), "tunefork, again": (ours, tuned)}
            first = None
            for label, (folder, prefix) in list(runs.items())[options.no_stock :]:
                run = in_fresh_process(name, folder, prefix)
                first = first or run
                pairs = zip(run["results"], first["results"], strict=True)
                difference = torch.stack([(a.double() - b.double()).norm() / b.double().norm() for a, b in pairs]).max()
                worst = max(worst, difference.nan_to_num(1).item())
                print(
                    f"{name:<17} {label:<16} first step {run['first_s']:6.1f} s "
                    f"({first['first_s'] / run['first_s']:5.1f}x), "
                    f"steady {run['steady_ms']:.3f} ms, results differ by {difference:.1e}",
                    flush=True,
                )
    return worst > MAX_DIFFERENCE


if __name__ == "__main__":
    sys.exit(main())
