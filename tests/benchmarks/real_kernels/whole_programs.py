"""Holds the gain that `tunefork optimize` states to an independent timing. It needs a GPU and fla-core 0.6.2.

    pip install --no-deps --target libs liger-kernel==0.8.7 vllm==0.36.0
    python tests/benchmarks/real_kernels/whole_programs.py libs [--only training decoding] [--budget 20s]

`training` is a small transformer's step on Liger and fla. `decoding` replays a CUDA graph over vLLM's attention. Each
is optimized into a bundle, and then run as written and from that bundle. Those runs use no profiler: CUDA events time
steps that were queued behind a sleeping GPU, so that the host's time does not count. The gaps between kernels do. Where
a step waits for the GPU, as Liger's cross entropy does, the clock stops, and the rest is queued behind a new sleep.
"""

import argparse
import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import plain_launches
import stubs
import torch
from plain_launches import HEAD, HEADS, KV_HEADS, LENGTH, PAGE, SCALE, call, integers, shuffled, starts
from right_workloads import PLACE, normal

import tunefork

WIDTH, INNER, LAYERS, VOCABULARY = 1024, 4096, 2, 16384
WARM_UP, STEPS = 2, 10
SLEEP_CYCLES = 100_000_000
WAITING = [(torch.Tensor, "item"), (torch.Tensor, "__bool__"), (torch, "equal"), (torch, "tensor")]
MAX_POINTS, MAX_DIFFERENCE = 0.01, 0.01


def liger(file, name, *args):
    return call(f"liger_kernel.ops.{file}:Liger{name}Function.apply", *args)


def training(batch=4):
    """A step that gives its loss."""

    def weight(*size):
        weights.append(normal(*size, scale=size[0] ** -0.5).requires_grad_())
        return weights[-1]

    weights, heads = [], WIDTH // HEAD
    sizes = [(WIDTH, 4 * WIDTH), (WIDTH, WIDTH), (WIDTH, INNER), (WIDTH, INNER), (INNER, WIDTH)]
    layers = [[weight(*size) for size in sizes] for _ in range(LAYERS)]
    head, scale = weight(WIDTH, VOCABULARY), torch.ones(WIDTH, dtype=torch.bfloat16, device=PLACE, requires_grad=True)
    inputs, labels = normal(batch, LENGTH, WIDTH), torch.randint(VOCABULARY, (batch * LENGTH,), device=PLACE)
    optimizer = torch.optim.SGD([*weights, scale], lr=0.5)

    def step():
        x = inputs
        for mixing, out, gate, up, down in layers:
            mixed = liger("rms_norm", "RMSNorm", x, scale, 1e-6) @ mixing
            q, k, v, g = (each.view(batch, LENGTH, heads, HEAD) for each in mixed.chunk(4, -1))
            attended, _ = call("fla.ops.gla:chunk_gla", q, k, v, torch.nn.functional.logsigmoid(g) / 16)
            x = x + attended.flatten(2) @ out
            normed = liger("rms_norm", "RMSNorm", x, scale, 1e-6)
            x = x + liger("geglu", "GELUMul", normed @ gate, normed @ up) @ down
        logits = liger("rms_norm", "RMSNorm", x, scale, 1e-6).flatten(0, 1) @ head
        loss, *_ = liger("cross_entropy", "CrossEntropy", logits, labels, None)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().float()

    return step


def decoding(batch=16, tokens=8):
    """A step that gives the size of its output. Each sequence has several new tokens, as in speculative decoding."""
    pages, width = batch * LENGTH // PAGE, HEADS * HEAD
    layers = [(normal(width, width, scale=width**-0.5), *(normal(pages, PAGE, KV_HEADS, HEAD) for _ in "kv"))] * LAYERS
    lengths = (starts(batch, tokens), tokens, integers([LENGTH] * batch), LENGTH)
    rest = (SCALE, True, (-1, -1), shuffled(pages).view(batch, -1), 0, None, None, None)
    attend = functools.partial(call, "vllm.v1.attention.ops.triton_unified_attention:unified_attention")
    inputs = normal(batch * tokens, width)

    def forward():
        x = inputs
        for weight, *caches in layers:
            q = (x @ weight).view(-1, HEADS, HEAD)
            attend(q, *caches, out := torch.empty_like(q), *lengths, *rest)
            x = x + out.flatten(1)
        return (x - inputs).float().norm()

    forward()
    if not plain_launches.HAS_GPU:
        return forward
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = forward()
    return lambda: graph.replay() or result


PROGRAMS = {"training": training, "decoding": decoding}


class Clock:
    """Adds up the GPU's time for the stretches of a step that lie between its waits."""

    def __init__(self):
        self.spans, self.is_late = [], False
        """The latter is whether the GPU woke before the host had queued a whole stretch."""

    def start(self):
        self.spans.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
        torch.cuda._sleep(SLEEP_CYCLES)
        self.spans[-1][0].record()

    def stop(self):
        self.spans[-1][1].record()
        self.is_late |= self.spans[-1][0].query()

    def stopping_for(self, function):
        def call(*args, **kwargs):
            self.stop()
            result = function(*args, **kwargs)
            self.start()
            return result

        return call

    def time(self, step):
        """The step's result, and its milliseconds."""
        with contextlib.ExitStack() as stack:
            for owner, name in WAITING:
                stack.enter_context(mock.patch.object(owner, name, self.stopping_for(getattr(owner, name))))
            self.start()
            result = step()
            self.stop()
        return result.item(), sum(start.elapsed_time(end) for start, end in self.spans)


def program(name, libraries, is_timed):
    stubs.import_from(*[libraries] * 3)
    torch.manual_seed(0)
    step = PROGRAMS[name]()
    for _ in range(WARM_UP):
        step()
    if not is_timed:
        with tunefork.profile():
            for _ in range(STEPS):
                step()
        return
    clocks = [Clock() for _ in range(STEPS)]
    losses, times_ms = zip(*(clock.time(step) for clock in clocks), strict=True)
    late = sum(clock.is_late for clock in clocks)
    print(json.dumps({"ms": statistics.median(times_ms), "losses": losses, "late": late}))


def printed_by(*arguments):
    command = [sys.executable, "-m", "tunefork", *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def holds(name, options, bundle):
    command = ["--", sys.executable, __file__, options.libraries, "--run", name]
    stated = printed_by(
        "optimize", "--json", "--budget", options.budget, "--pairs", options.pairs, "-o", bundle, *command
    )
    before = printed_by("run", *command, "--timed")
    after = printed_by("run", "--mode", "frozen", "--no-store", "--bundle", bundle, *command, "--timed")
    late, profiled_ms = max(before["late"], after["late"]), statistics.mean(stated["before_us"]) / STEPS / 1e3
    timed = after["ms"] / before["ms"] - 1
    differ = max(abs(new / old - 1) for old, new in zip(before["losses"], after["losses"], strict=True))
    print(
        f"{name}: stated {stated['change']:+.1%} give or take {stated['uncertainty']:.1%}; timed {timed:+.1%}, from "
        f"{before['ms']:.3f} ms a step, where the profile has {profiled_ms:.3f}; "
        f"the host was late in {late} steps; losses differ by {differ:.0e}; budgets {stated['budgets_s']}",
        flush=True,
    )
    return abs(stated["change"] - timed) <= MAX_POINTS and differ <= MAX_DIFFERENCE and 2 * late < STEPS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", type=Path, help="the folder that holds liger_kernel and vllm")
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--budget", default="20s")
    parser.add_argument("--pairs", type=int, default=3, help="of the runs in which optimize measures")
    parser.add_argument("--run", choices=PROGRAMS, help="be that program")
    parser.add_argument("--timed", action="store_true", help="with --run: time it by events")
    options = parser.parse_args()
    if options.run:
        return program(options.run, options.libraries.resolve(), options.timed)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TUNEFORK_STORE"] = f"{folder}/store"
        return not all([holds(name, options, f"{folder}/{name}.bundle") for name in options.only])  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
