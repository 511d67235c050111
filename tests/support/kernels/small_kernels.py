"""A small kernel and its arguments, for tests that run both on a GPU and under the interpreter."""

import torch
import triton
import triton.language as tl

N = 256


def blocks(*sizes, **options):
    return [triton.Config({"BLOCK": size}, **options) for size in sizes]


def grid(meta):
    return (-(-meta["n"] // meta["BLOCK"]),)


def adder():
    """Y += X. BUG adds one more."""

    @triton.jit
    def add(X, Y, n, BLOCK: tl.constexpr = 32, BUG: tl.constexpr = 0):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(Y + at, at < n) + tl.load(X + at, at < n) + BUG, at < n)

    return add


def tensors(device, dtype=torch.float32):
    return torch.ones(N, dtype=dtype, device=device), torch.full((N,), 10, dtype=dtype, device=device)


def statuses(kernel):
    return [trial.status for trial in list(kernel.results.values())[-1].trials]


def timer(call, quantiles):
    """A `do_bench` that launches once, and gives every config the same time."""
    call()
    return [1.0] * 3


class Unknown(triton.KernelInterface):
    """A decorator that leaves its kernel to Triton's own timing."""

    def __init__(self, fn):
        self.fn, self.arg_names = fn, fn.arg_names

    def run(self, *args, **kwargs):
        return self.fn.run(*args, **kwargs)
