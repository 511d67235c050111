"""A worker's binary is, byte for byte, the one that Triton builds in the caller's process."""

import enum
import sys
import types
import typing

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from support.compiling import compiler

SCALE = tl.constexpr(2.0)


class Mode(enum.IntEnum):
    PLAIN = 0
    SCALED = 1


class Pair(typing.NamedTuple):
    data: torch.Tensor
    step: int


@triton.jit
def sums_in(X, KIND: tl.constexpr):
    at = tl.arange(0, 64)
    tl.store(X + at, tl.cumsum(tl.load(X + at).to(KIND), 0))


@triton.jit
def clamps(X, LIMIT: tl.constexpr = torch.finfo(torch.float8_e4m3fn).max):
    tl.store(X, tl.minimum(tl.load(X), LIMIT))


@triton.jit
def scales(X, MODE: tl.constexpr):
    if MODE == 1:
        tl.store(X, tl.load(X) * SCALE)


@triton.jit
def loops(pair, n):
    total = 0.0
    for index in range(n):
        total += tl.load(pair.data + index * pair.step)
    tl.store(pair.data, total)


@triton.jit
def reads_its_warps(X):
    tl.store(X, tl.extra.cuda.num_warps())


@pytest.fixture
def both(monkeypatch, tmp_path):
    """For each config, the cubin that Triton finds after a worker's compile, and the one that it builds alone."""
    target = GPUTarget("cuda", 90, 32)
    card = types.SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)

    def in_triton(kernel, args, config, is_cached):
        hits = []
        kernel.device_caches.clear()
        with monkeypatch.context() as patch, triton.knobs.compilation.scope():
            patch.setattr(sys.modules["triton.runtime.jit"], "driver", types.SimpleNamespace(active=card))
            triton.knobs.compilation.listener = lambda **event: hits.append(event["cache_hit"])
            cubin = kernel.run(*args, **config, grid=(1,), warmup=True).asm["cubin"]
        assert hits == [is_cached]
        return cubin

    def build(kernel, args, *configs):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "workers"))
        with compiler(kernel, args) as compile_config:
            for config in configs:
                compile_config(**config)
        ours = [in_triton(kernel, args, config, True) for config in configs]
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "alone"))
        return ours, [in_triton(kernel, args, config, False) for config in configs]

    return build


@pytest.mark.parametrize(
    ("kernel", "args", "configs"),
    [
        (sums_in, (torch.ones(64),), [{"KIND": tl.bfloat16}, {"KIND": tl.float32}]),
        (clamps, (torch.ones(1),), [{}]),
        (scales, (torch.ones(1),), [{"MODE": Mode.SCALED}]),
        (loops, (Pair(torch.ones(8), 2), 4), [{}]),
        (reads_its_warps, (torch.ones(1),), [{"num_warps": 2}, {"num_warps": 8}]),
    ],
    ids=["a dtype", "a default from torch", "an enum", "a named tuple", "a launch option"],
)
def test_constants_and_file_names_mean_the_same(both, kernel, args, configs):
    ours, alone = both(kernel, args, *configs)
    assert ours == alone
    assert all(b"test_front_end.py" in cubin for cubin in ours)


def test_a_global_counts_as_it_is_now(both, monkeypatch):
    @triton.jit
    def scaled(X):
        tl.store(X, tl.load(X) * SCALE)

    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(3.0))
    ours, alone = both(scaled, (torch.ones(1),), {})
    assert ours == alone


def test_a_patched_compiler_stage_is_not_skipped(both, monkeypatch):
    backend = type(triton.compiler.make_backend(GPUTarget("cuda", 90, 32)))
    stock = backend.make_ptx
    monkeypatch.setattr(backend, "make_ptx", lambda *args: stock(*args).replace("min.f32", "max.f32"))
    ours, alone = both(clamps, (torch.ones(1),), {"LIMIT": 3.0})
    assert ours == alone
    assert "max.f32" in clamps.device_caches[0][0].popitem()[1].asm["ptx"]
