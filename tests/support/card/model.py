"""A program of three kernels, for a real card or the scripted one. It prints the kernels that it compiled itself."""

import json
import os
import sys

import torch
import triton
import triton.language as tl

from support.card.scripted_card import plug_in

SCALE = tl.constexpr(2)
CONFIGS = [triton.Config({"BLOCK": block}) for block in (64, 128)]


@triton.jit
def scaled(value):
    return SCALE * value


@triton.autotune(CONFIGS, ["n"])
@triton.jit
def first(X, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, scaled(at), at < n)


@triton.heuristics({"EVEN": lambda named: named["n"] % 128 == 0})
@triton.autotune(CONFIGS, ["n"])
@triton.jit
def second(X, Unused, n, KIND: tl.constexpr, EVEN: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, scaled(tl.load(X + at, at < n)).to(KIND), at < n)


@triton.jit
def plain(X, VALUE: tl.constexpr):
    tl.store(X, VALUE)


def set_up():
    """Returns where tensors go."""
    if "DRIVER_LOG" not in os.environ:
        return "cuda"
    plug_in()
    return "cpu"


if __name__ == "__main__":
    place, compiled = set_up(), []
    triton.knobs.compilation.listener = lambda src, cache_hit, **_: cache_hit or compiled.append(src.name)
    x, value = torch.zeros(256, device=place), int(sys.argv[1])
    first[lambda meta: (256 // meta["BLOCK"],)](x, 256)
    second[lambda meta: (256 // meta["BLOCK"],)](x, None, 256, tl.float32)
    plain[(1,)](x, value)
    assert place == "cpu" or x.tolist() == [value, *range(4, 1024, 4)]
    print(json.dumps(compiled))
