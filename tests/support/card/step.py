"""A program to profile: a plain kernel that is launched badly, one that is left alone, and one that is autotuned.

With no GPU it uses the scripted driver and profiler. With the argument `block`, only its last steps are measured.
"""

import contextlib
import gc
import os
import sys

import torch
import triton
import triton.language as tl

import tunefork

from . import profiler, scripted_card

HAS_GPU = torch.cuda.is_available()
ROWS, WIDTH = (4096, 8192) if HAS_GPU else (2, 64)
STEPS, WARM_UP = 10, 2


@triton.jit
def smooth(X, Y, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(Y + at, tl.sin(tl.load(X + at)) + 2)


@triton.jit(repr=lambda _: "renamed")
def count(COUNTER, OUT):
    tl.store(OUT, tl.atomic_add(COUNTER, 1))


@triton.autotune([triton.Config({"BLOCK": block}) for block in (32, 64)], key=[])
@triton.jit
def ones(OUT, BLOCK: tl.constexpr):
    tl.store(OUT + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1)


def blocks(meta):
    if tunefork.kit.in_boundary():
        profiler.ran("tuning", 1e6)
    return (64 // meta["BLOCK"],)


def step(x, y, counter, out):
    smooth[(ROWS,)](x, y, WIDTH, num_warps=1)
    count[(1,)](counter, out)
    ones[blocks](out)
    y.mul_(2)
    for name, time_us in {"smooth": 60, "renamed": 5, "ones": 10, "void at::native::mul": 25}.items():
        profiler.ran(name, time_us)


def main():
    if not HAS_GPU:
        scripted_card.plug_in()
        profiler.plug_in()
        profiler.use_gpu()
    place = "cuda" if HAS_GPU else "cpu"
    torch.manual_seed(0)
    x = torch.randn(ROWS, WIDTH, device=place)
    arguments = (x, torch.empty_like(x), *(torch.zeros(size, dtype=torch.int32, device=place) for size in (1, 64)))
    for _ in range(WARM_UP):
        step(*arguments)
    gc.freeze()  # As servers do once they have started.
    replay = lambda: step(*arguments)  # noqa: E731
    if HAS_GPU:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            replay()
        replay = graph.replay
    with tunefork.profile() if "block" in sys.argv else contextlib.nullcontext():
        for _ in range(STEPS):
            replay()
    if HAS_GPU:
        torch.testing.assert_close(arguments[1], 2 * x.sin() + 4)
    print("the program's own output", flush=True)
    if "abruptly" in sys.argv:
        os._exit(0)


if __name__ == "__main__":
    main()
