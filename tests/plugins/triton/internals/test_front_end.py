"""A worker's binary is, byte for byte, the one that Triton builds in the caller's process."""

import enum
import functools
import sys
import tempfile
import types
import typing

import pytest
import torch
import triton
import triton.language as tl
from triton._C.libtriton import passes
from triton.backends.compiler import GPUTarget

from support.card.compiling import compiler

SCALE = tl.constexpr(2.0)
SETTINGS = None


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
def clamps(X, LIMIT: tl.constexpr = torch.finfo(torch.float8_e4m3fn).max):  # noqa: B008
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
        monkeypatch.setenv("TRITON_CACHE_DIR", tempfile.mkdtemp(dir=tmp_path))
        with compiler(kernel, args) as compile_config:
            for config in configs:
                compile_config(**config)
        ours = [in_triton(kernel, args, config, True) for config in configs]
        monkeypatch.setenv("TRITON_CACHE_DIR", tempfile.mkdtemp(dir=tmp_path))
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


@pytest.mark.parametrize("patched", ["stage", "partial", "pass"])
def test_a_patched_compiler_is_not_passed_over(both, monkeypatch, patched):
    backend = type(triton.compiler.make_backend(GPUTarget("cuda", 90, 32)))
    stock = backend.make_ptx

    def swapped(*args):
        return stock(*args).replace("add.", "sub.")

    @triton.jit
    def copies(X, Y):
        tl.store(Y + tl.arange(0, 1024), tl.load(X + tl.arange(0, 1024)) + 1)

    args = torch.ones(1024), torch.ones(1024)
    unpatched, _ = both(copies, args, {})
    if patched == "pass":
        monkeypatch.setattr(passes.ttgpuir, "add_coalesce", lambda manager: None)
    else:
        monkeypatch.setattr(backend, "make_ptx", swapped if patched == "stage" else functools.partialmethod(swapped))
    ours, alone = both(copies, args, {})
    assert ours == alone != unpatched


def test_two_kernels_that_triton_hashes_alike_share_no_ir(both):
    def make(value):
        settings = types.ModuleType("settings")
        settings.VALUE = tl.constexpr(value)

        @triton.jit
        def fills(X):
            tl.store(X, SETTINGS.VALUE)

        globals()["SETTINGS"] = settings
        return fills

    both(make(1.0), (torch.ones(1),), {"num_warps": 4})
    ours, alone = both(make(2.0), (torch.ones(1),), {"num_warps": 8})
    assert ours == alone


@pytest.mark.skipif(not hasattr(tl, "target_info"), reason="this Triton has no target_info")
def test_the_front_end_is_told_the_target_and_not_this_hosts_card():
    @triton.jit
    def needs_hopper(X):
        tl.static_assert(tl.target_info.cuda_capability_geq(9))

    with compiler(needs_hopper, (torch.ones(1),)) as compile_config:
        assert compile_config().digest
