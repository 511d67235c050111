"""The workloads of `right_configs.py`: calls of fla, Liger and the ready kernels on realistic data.

    python tests/benchmarks/real_kernels/right_workloads.py NAME

This runs one of them. Each search, also one that finds no usable config, is printed as a line of JSON as it ends.
"""

import contextlib
import functools
import importlib
import itertools
import sys
import traceback
from unittest import mock

import torch
import torch.nn.functional as F
import triton

import tunefork

PLACE = "cuda" if torch.cuda.is_available() else "cpu"
HANDLERS = ["json"]

# The length is no multiple of any chunk.
BATCH, LENGTH, HEADS, HEAD = 2, 1003, 4, 128
TOKENS, HIDDEN, VOCABULARY = 1003, 2000, 8003
LAUNCH_OPTIONS = [
    {"num_warps": warps, "num_stages": stages} for warps, stages in itertools.product((4, 8, 16, 32), (1, 3))
]


def normal(*size, scale=1.0, dtype=torch.bfloat16):
    return (scale * torch.randn(size, device=PLACE)).to(dtype)


def uniform(*size, dtype=torch.bfloat16):
    return torch.rand(size, device=PLACE).to(dtype)


def both_ways(fn, *args, **kwargs):
    """A forward pass, and a backward pass from random gradients."""
    for value in (*args, *kwargs.values()):
        if torch.is_tensor(value) and value.is_floating_point():
            value.requires_grad_()
    result = fn(*args, **kwargs)
    outputs = result if isinstance(result, tuple) else [result]
    outputs = [each for each in outputs if torch.is_tensor(each) and each.requires_grad]
    torch.autograd.backward(outputs, [torch.randn_like(each) for each in outputs])


def linear_attention(fn, **kwargs):
    q, k, v = (normal(BATCH, LENGTH, HEADS, HEAD) for _ in range(3))
    state = normal(BATCH, HEADS, HEAD, HEAD, dtype=torch.float32)
    both_ways(fn, q=q, k=k, v=v, initial_state=state, output_final_state=True, **kwargs)


def gated_delta_rule():
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    gate, beta = F.logsigmoid(uniform(BATCH, LENGTH, HEADS).float()), uniform(BATCH, LENGTH, HEADS).sigmoid()
    linear_attention(chunk_gated_delta_rule, g=gate, beta=beta, use_qk_l2norm_in_kernel=True)


def gla():
    from fla.ops.gla import chunk_gla

    linear_attention(chunk_gla, g=F.logsigmoid(normal(BATCH, LENGTH, HEADS, HEAD)) / 16)


def kda():
    from fla.ops.kda import chunk_kda

    linear_attention(
        chunk_kda,
        g=uniform(BATCH, LENGTH, HEADS, HEAD),
        beta=uniform(BATCH, LENGTH, HEADS),
        A_log=normal(HEADS, dtype=torch.float32),
        dt_bias=normal(HEADS * HEAD, dtype=torch.float32),
        use_qk_l2norm_in_kernel=True,
        use_gate_in_kernel=True,
    )


def liger_dyt():
    from liger_kernel.ops.dyt import LigerDyTFunction

    # Rows of 4096 take one, two or four of its tiles.
    alpha = torch.full((1,), 0.5, dtype=torch.bfloat16, device=PLACE)
    both_ways(LigerDyTFunction.apply, normal(TOKENS, 4096), alpha, normal(4096), normal(4096))


def liger_mlp():
    from liger_kernel.ops.mlp import LigerMLPFunction

    weights = [normal(*size, scale=0.03) for size in ((2048, 1024), (2048, 1024), (1024, 2048))]
    arguments = [normal(BATCH, 1000, 1024), *weights]
    LigerMLPFunction.apply(*arguments)  # With no gradient to come, it has another kernel.
    both_ways(LigerMLPFunction.apply, *arguments)


def liger_moe():
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction

    scores, experts = normal(TOKENS, 8).softmax(1).topk(2)
    weights = [normal(8, 2048, 1024, scale=0.03), normal(8, 1024, 1024, scale=0.03)]
    both_ways(LigerFusedMoEFunction.apply, normal(TOKENS, 1024), *weights, experts.int(), scores)


def liger_int2():
    from liger_kernel.ops.experimental.mm_int8int2 import matmul

    activations = torch.randint(-127, 127, (1024, 2048), device=PLACE, dtype=torch.int8)
    matmul(activations, torch.randint(0, 255, (512, 1024), device=PLACE, dtype=torch.uint8))


class TunedFirst:
    """Stands in a module for a kernel with no autotuner. Each launch is tuned over launch options, and then made."""

    def __init__(self, module, name):
        self._module, self._name, self._kernel = module, name, getattr(module, name)

    def __getitem__(self, grid):
        def launch(*args, **kwargs):
            own = {"num_warps": kwargs.get("num_warps", 4), "num_stages": kwargs.get("num_stages", 3)}
            others = {name: value for name, value in kwargs.items() if name not in own}
            space = [own, *(options for options in LAUNCH_OPTIONS if options != own)]
            with mock.patch.object(self._module, self._name, self._kernel):
                # The handler has printed the trials by then, and the later launches are still of interest.
                with contextlib.suppress(tunefork.TuningError):
                    tunefork.tune(
                        self._kernel, args, others, grid=grid, space=space, strategy="exhaustive", handlers=HANDLERS
                    )
                return self._kernel[grid](*args, **kwargs)

        return launch


def liger_plain(file, function, make_args):
    module = importlib.import_module(f"liger_kernel.ops.{file}")
    # The other jitted functions are called by kernels, which must find the real ones.
    names = [name for name, value in vars(module).items() if isinstance(value, triton.KernelInterface)]
    with mock.patch.multiple(module, **{name: TunedFirst(module, name) for name in names if "kernel" in name}):
        both_ways(getattr(module, function).apply, *make_args())


def rms_norm_arguments():
    return normal(TOKENS, HIDDEN), 1 + normal(HIDDEN, scale=0.1), 1e-6


def layer_norm_arguments():
    return normal(TOKENS, HIDDEN), 1 + normal(HIDDEN, scale=0.1), normal(HIDDEN, scale=0.1), 1e-6


def cross_entropy_arguments():
    labels = torch.randint(VOCABULARY, (TOKENS,), device=PLACE)
    labels[::10] = -100
    return normal(TOKENS, VOCABULARY, scale=2), labels, None


def swiglu_arguments():
    return normal(TOKENS, HIDDEN), normal(TOKENS, HIDDEN)


def ready(name, dtype, shape=None):
    tunefork.tune(name, dtype=dtype, shape=shape, strategy="random", max_trials=16, handlers=HANDLERS)


def ready_steps(name, shape=None):
    return [functools.partial(ready, name, dtype, shape) for dtype in ("bfloat16", "float32")]


# The steps of each workload. Those with the most to compile come first.
WORKLOADS = {
    "gla": [gla],
    "kda": [kda],
    "gated_delta_rule": [gated_delta_rule],
    "liger_moe": [liger_moe],
    "liger_mlp": [liger_mlp],
    "liger_dyt": [liger_dyt],
    "liger_int2": [liger_int2],
    "liger_plain": [
        functools.partial(liger_plain, "rms_norm", "LigerRMSNormFunction", rms_norm_arguments),
        functools.partial(liger_plain, "layer_norm", "LigerLayerNormFunction", layer_norm_arguments),
        functools.partial(liger_plain, "cross_entropy", "LigerCrossEntropyFunction", cross_entropy_arguments),
        functools.partial(liger_plain, "swiglu", "LigerSiLUMulFunction", swiglu_arguments),
    ],
    "matmul": ready_steps("matmul"),
    "splitk_matmul": ready_steps("splitk_matmul"),
    "attention": ready_steps("attention"),
    "rmsnorm": ready_steps("rmsnorm"),
    # Its default weights take gigabytes.
    "fused_moe": ready_steps("fused_moe", {"N": 1024, "K": 1024}),
}


def main(name):
    tunefork.install(summary=False, mode="tune", strategy="exhaustive", handlers=HANDLERS)
    torch.manual_seed(0)
    failed = False
    for step in WORKLOADS[name]:
        try:
            step()
            if PLACE == "cuda":
                torch.cuda.synchronize()
        except Exception:
            traceback.print_exc()
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
