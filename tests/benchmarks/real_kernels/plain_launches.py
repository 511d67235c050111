"""What `--all` gains on the launches of vLLM, SGLang and Liger, and what it costs the host.

    pip install --no-deps --target libs liger-kernel==0.8.7 vllm==0.36.0 sglang==1.0.1
    python tests/benchmarks/real_kernels/plain_launches.py libs [--widen] [--only NAME ...]

Each launch is made by the library's own unedited code, on an empty store and an empty cache. It is then timed as
written and under `--all`, in turns, by a timer that belongs to neither. With no GPU, the tests' scripted driver takes
the launches at small sizes: the kernels are really compiled, and only the host's times mean anything.
"""

import argparse
import functools
import os
import pkgutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import stubs
import torch
import triton
from capture import unstubbed
from right_workloads import PLACE, both_ways, normal

import tunefork

TESTS = Path(__file__).parents[2]
STOCK = triton.KernelInterface.__getitem__
HAS_GPU = PLACE == "cuda"
HEADS, KV_HEADS, HEAD, PAGE, SCALE = 32, 8, 128, 16, 128**-0.5
LENGTH, WIDTH = (2048, 4096) if HAS_GPU else (128, 512)


def call(name, *args, **kwargs):
    return pkgutil.resolve_name(name)(*args, **kwargs)


def integers(values):
    return torch.as_tensor(list(values), dtype=torch.int32, device=PLACE)


def starts(count, length):
    return integers(range(0, count * length + 1, length))


def shuffled(count):
    return torch.randperm(count, dtype=torch.int32, device=PLACE)


def unified_attention(batch, queries):
    pages, q = batch * LENGTH // PAGE, normal(batch * queries, HEADS, HEAD)
    caches = [normal(pages, PAGE, KV_HEADS, HEAD) for _ in "kv"]
    lengths = (starts(batch, queries), queries, integers([LENGTH] * batch), LENGTH)
    rest = (SCALE, True, (-1, -1), shuffled(pages).view(batch, -1), 0, None, None, None)
    call("vllm.v1.attention.ops.triton_unified_attention:unified_attention", q, *caches, q.clone(), *lengths, *rest)


def prefill_attention():
    q, k, v = (normal(4 * LENGTH, heads, HEAD) for heads in (HEADS, KV_HEADS, KV_HEADS))
    lengths = (starts(4, LENGTH)[:-1], integers([LENGTH] * 4), LENGTH)
    call("vllm.v1.attention.ops.triton_prefill_attention:context_attention_fwd", q, k, v, q.clone(), *lengths)


def int8_matmul(rows):
    a, b = (normal(size, WIDTH, scale=20, dtype=torch.int8) for size in (rows, WIDTH))
    scales = (normal(size, 1, dtype=torch.float32) for size in (rows, WIDTH))
    name = "vllm.model_executor.layers.quantization.compressed_tensors.triton_scaled_mm:triton_scaled_mm"
    call(name, a, b.t(), *scales, torch.bfloat16, use_td=False)


def recurrent_step(batch=LENGTH // 32):
    q, k, v = (normal(1, batch, heads, HEAD) for heads in (HEADS // 2, HEADS // 2, HEADS))
    decay, beta = -normal(1, batch, HEADS, dtype=torch.float32).abs(), normal(1, batch, HEADS).sigmoid()
    call(
        "vllm.third_party.flash_linear_attention.ops.fused_recurrent:fused_recurrent_gated_delta_rule_fwd",
        *(q, k, v, decay, beta, SCALE, normal(batch + 1, HEADS, HEAD, HEAD, dtype=torch.float32)),
        cu_seqlens=starts(batch, 1),
        ssm_state_indices=integers(range(1, batch + 1)),
        use_qk_l2norm_in_kernel=True,
    )


def decode_attention(batch=32, splits=8):
    q, caches = normal(batch, HEADS, HEAD), [normal(batch * LENGTH, KV_HEADS, HEAD) for _ in "kv"]
    partials = (normal(batch, HEADS, splits, *rest, dtype=torch.float32) for rest in ([HEAD], []))
    call(
        "sglang.kernels.ops.attention.decode_attention:decode_attention_fwd",
        *(q, *caches, q.clone(), starts(batch, LENGTH), shuffled(batch * LENGTH), *partials),
        *(integers([splits] * batch), splits, SCALE, 1.0, 1.0),
        enable_lean=False,
    )


def extend_attention(length=LENGTH // 2):
    q, new, old = normal(4 * length, HEADS, HEAD), *([normal(4 * length, KV_HEADS, HEAD) for _ in "kv"] for _ in "no")
    call(
        "sglang.kernels.ops.attention.extend_attention:extend_attention_fwd",
        *(q, *new, q.clone(), *old, starts(4, length), starts(4, length), shuffled(4 * length)),
        *(None, True, None, length, 1.0, 1.0),
    )


def liger(file, name, make_arguments):
    return lambda: both_ways(
        pkgutil.resolve_name(f"liger_kernel.ops.{file}:Liger{name}Function.apply"), *make_arguments()
    )


def hidden(width=WIDTH):
    return normal(2 * LENGTH, width)


def rope_arguments():
    q, k = (normal(2, LENGTH, heads, HEAD).transpose(1, 2) for heads in (HEADS, KV_HEADS))
    return q, k, normal(1, LENGTH, HEAD), normal(1, LENGTH, HEAD)


def labels():
    return torch.randint(8 * WIDTH, (2 * LENGTH,), device=PLACE)


SERVERS = {
    "unified-decode": functools.partial(unified_attention, 64, 1),
    "unified-prefill": functools.partial(unified_attention, 2, LENGTH),
    "prefill": prefill_attention,
    "int8-small": functools.partial(int8_matmul, 16),
    "int8-large": functools.partial(int8_matmul, LENGTH),
    "recurrent": recurrent_step,
    "decode": decode_attention,
    "extend": extend_attention,
}
LIGER = {
    "rms-norm": liger("rms_norm", "RMSNorm", lambda: (hidden(), normal(WIDTH), 1e-6)),
    "layer-norm": liger("layer_norm", "LayerNorm", lambda: (hidden(), normal(WIDTH), normal(WIDTH), 1e-6)),
    "rope": liger("rope", "Rope", rope_arguments),
    "swiglu": liger("swiglu", "SiLUMul", lambda: (hidden(WIDTH * 7 // 2), hidden(WIDTH * 7 // 2))),
    "geglu": liger("geglu", "GELUMul", lambda: (hidden(WIDTH * 7 // 2), hidden(WIDTH * 7 // 2))),
    "softmax": liger("softmax", "Softmax", lambda: (hidden(),)),
    "cross-entropy": liger("cross_entropy", "CrossEntropy", lambda: (hidden(8 * WIDTH), labels(), None)),
}


def launches_of(work):
    """Each launch of a workload as written, as under `--all`, and the seconds that its first call took."""
    found, ours = [], triton.KernelInterface.__getitem__

    def with_grid(kernel, grid):
        def launch(*args, **kwargs):
            args, kwargs = list(map(unstubbed, args)), {name: unstubbed(value) for name, value in kwargs.items()}
            both = [lambda way=way: way(kernel, grid)(*args, **kwargs) for way in (STOCK, ours)]
            started = time.monotonic()
            binary = both[1]()
            found.append((kernel.fn.__name__, both, time.monotonic() - started))
            return binary

        return launch

    with mock.patch.object(triton.KernelInterface, "__getitem__", with_grid):
        work()
    return found


def host_us(launches):
    """Each one's least time over turns that are too short to fill the GPU's queue."""
    least = [float("inf")] * len(launches)
    for _ in range(100):
        for at, launch in enumerate(launches):
            if HAS_GPU:
                torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(30):
                launch()
            least[at] = min(least[at], 1e6 * (time.perf_counter() - started) / 30)
    return least


def measure(workloads, only):
    from neutral import interleaved_us

    rows = []
    for name, work in workloads.items():
        for kernel, both, seconds in launches_of(work) if not only or name in only else ():
            both[0]()
            written_us, tuned_us = interleaved_us(both, 60) if HAS_GPU else (1, 1)
            rows.append((written_us, tuned_us))
            gain = f"{written_us:7.1f} us, {written_us / tuned_us:.3f}x; " if HAS_GPU else ""
            host = "host {:.1f} us, now {:.1f}".format(*host_us(both))
            print(f"{name:<16}{kernel[:38]:<39}{gain}first call {seconds:4.1f} s; {host}", flush=True)
    if rows and HAS_GPU:
        mean = statistics.geometric_mean(written / tuned for written, tuned in rows)
        written, tuned = map(sum, zip(*rows, strict=True))
        print(f"geometric mean {mean:.3f}x, in total {written / tuned:.3f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", type=Path, help="the folder that holds liger_kernel, vllm and sglang")
    parser.add_argument("--widen", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[*SERVERS, *LIGER], metavar="NAME")
    options = parser.parse_args()
    sys.path[1:1] = [str(TESTS / "benchmarks"), str(TESTS)]
    with tempfile.TemporaryDirectory() as folder:
        if not HAS_GPU and "DRIVER_LOG" not in os.environ:
            from support.card.library import build

            variables = {**os.environ, **build(Path(folder)), "DRIVER_LOG": os.devnull, "PYTHONPATH": str(TESTS)}
            return subprocess.run([sys.executable, *sys.argv], env=variables, check=False).returncode
        if HAS_GPU:
            stubs.import_from(*[options.libraries.resolve()] * 3)
        else:
            from support.card.scripted_card import plug_in

            stubs.prepare(*[options.libraries.resolve()] * 3)
            plug_in()
            torch.Tensor.is_cuda = True
        os.environ["TRITON_CACHE_DIR"] = f"{folder}/triton"
        tunefork.install(all=True, widen=options.widen, store=f"{folder}/store")
        for workloads in (SERVERS, LIGER):
            measure(workloads, options.only)
    return 0


if __name__ == "__main__":
    sys.exit(main())
