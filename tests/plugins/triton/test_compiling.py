"""Real compiles for sm_90, in real workers. No card is needed."""

import linecache
import pickle
import shutil
import sys
import types

import attrs
import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.tools.tensor_descriptor import TensorDescriptor

import tunefork
from support.card.compiling import compiler
from support.kernels.faulty_kernels import faulty, touchy_ptxas
from support.problems import make_problem
from tunefork.kit import Failure

GAIN = tl.constexpr(3.0)


@triton.jit
def amplify(x):
    return x * GAIN


@triton.jit
def scale(X, Y, n, shift, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK != 32, "32 is unlucky")
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, amplify(tl.load(X + at, at < n)) + shift, at < n)


@triton.jit
def square(A, C, PRECISION: tl.constexpr):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    bf16_like = tl.load(A + at)
    tl.store(C + at, tl.dot(bf16_like, bf16_like, input_precision=PRECISION))


def vectors():
    return torch.ones(1024), torch.ones(1024), 1024


def test_a_worker_compiles_without_importing_torch():
    with compiler(scale, vectors()) as compile_config:
        binary = compile_config(BLOCK=128, shift=2)
        modules = compile_config.worker.call("modules", timeout_s=10)
    assert binary.metrics == {"shared": 0}
    assert "triton" in modules
    assert "torch" not in modules


@pytest.mark.parametrize("ptxas", ["as it was", "replaced"])
def test_the_caller_finds_the_workers_binary_in_tritons_cache(ptxas, tmp_path, monkeypatch):
    kernel = triton.jit(scale.fn)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    if ptxas == "replaced":  # As torch.compile does on CUDA 13. Triton goes on naming binaries after the first one.
        triton.compiler.make_backend(GPUTarget("cuda", 90, 32)).hash()
        real = triton.knobs.nvidia.ptxas.path
        (other := tmp_path / "ptxas").write_text(f'#!/bin/sh\n[ "$1" != --version ] || echo other\nexec {real} "$@"\n')
        other.chmod(0o700)
        monkeypatch.setenv("TRITON_PTXAS_PATH", str(other))
    with compiler(kernel, vectors()) as compile_config:
        assert not compile_config(BLOCK=256, shift=2).cached
        assert compile_config(BLOCK=256, shift=2).cached
    target = GPUTarget("cuda", 90, 32)
    card = types.SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
    monkeypatch.setattr(sys.modules["triton.runtime.jit"], "driver", types.SimpleNamespace(active=card))
    hits = []
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = lambda **event: hits.append(event["cache_hit"])
        kernel.run(*vectors(), 2, BLOCK=256, grid=(1,), warmup=True)
    assert hits == [True]


def test_the_digest_is_equal_only_for_launches_that_do_the_same():
    with compiler(scale, vectors(), grid=lambda meta: (meta["num_stages"] // 4 + 1,)) as compile_config:
        first = compile_config(BLOCK=128, shift=2, num_stages=2).digest
        assert compile_config(BLOCK=128, shift=2, num_stages=3).digest == first
        assert compile_config(BLOCK=128, shift=3, num_stages=2).digest != first
        assert compile_config(BLOCK=128, shift=2, num_stages=4).digest != first
        assert compile_config(BLOCK=64, shift=2, num_stages=2).digest != first


@pytest.mark.parametrize(("block", "cause"), [(32, "32 is unlucky"), (48, "power of 2")])
def test_a_compile_error_names_its_cause_on_the_first_line(block, cause):
    with compiler(scale, vectors()) as compile_config, pytest.raises(Failure) as caught:
        compile_config(BLOCK=block, shift=2)
    assert caught.value.status == "compile_error"
    assert cause in caught.value.message.splitlines()[0]


def test_the_narrowest_float_type_is_read_from_the_code():
    with compiler(square, (torch.ones(32, 32), torch.ones(32, 32))) as compile_config:
        assert compile_config(PRECISION="tf32").precision == "tfloat32"
        assert compile_config(PRECISION="ieee").precision is None
        if not triton.__version__.startswith("3.4."):
            in_three_parts = compile_config(PRECISION="bf16x3")
            assert (in_three_parts.precision, in_three_parts.product_error) == (None, 5e-4)
    with compiler(square, (torch.ones(32, 32).half(), torch.ones(32, 32))) as compile_config:
        assert compile_config(PRECISION=None).precision == "float16"


@triton.jit
def narrow_sum(X, Out, WIDENS: tl.constexpr):
    x = tl.load(X + tl.arange(0, 32))
    tl.store(Out, tl.sum(x.to(tl.float32)) if WIDENS else tl.sum(x))


def test_a_value_that_is_rounded_only_to_be_stored_is_no_rounding_on_the_way():
    with compiler(narrow_sum, (torch.ones(32).bfloat16(), torch.ones(1).bfloat16())) as compile_config:
        assert [compile_config(WIDENS=widens).rounds_to for widens in (True, False)] == [None, "bfloat16"]


def test_a_tensor_with_a_gradient_reaches_a_worker_that_has_no_torch():
    x, y, n = vectors()
    x.grad = torch.zeros_like(x)
    with compiler(scale, (x, y, n)) as compile_config:
        assert compile_config(BLOCK=128, shift=2).digest


def test_a_kernel_from_a_closure_travels_with_what_it_captured():
    def make(activation):
        @triton.jit
        def apply(X, BLOCK: tl.constexpr):
            tl.store(X + tl.arange(0, BLOCK), activation(tl.load(X + tl.arange(0, BLOCK))))

        return apply

    digests = set()
    for activation in (amplify, tl.sigmoid):
        with compiler(make(activation), (torch.ones(64),)) as compile_config:
            digests.add(compile_config(BLOCK=64).digest)
    assert len(digests) == 2


def test_a_kernel_from_a_notebook_cell_travels_as_source(monkeypatch):
    cell = (
        "@triton.jit\ndef fill(X, BLOCK: tl.constexpr):\n    tl.store(X + tl.arange(0, BLOCK), helpers.amplify(1.0))\n"
    )
    monkeypatch.setitem(linecache.cache, "<cell-3>", (len(cell), None, cell.splitlines(keepends=True), "<cell-3>"))
    helpers = types.ModuleType("helpers")
    helpers.amplify, helpers.torch = amplify, torch
    scope = {"triton": triton, "tl": tl, "helpers": helpers, "__name__": "__main__"}
    exec(compile(cell, "<cell-3>", "exec"), scope)
    with compiler(scope["fill"], (torch.ones(64),)) as compile_config:
        assert compile_config(BLOCK=64).digest
        assert "torch" not in compile_config.worker.call("modules", timeout_s=10)


def test_tuples_descriptors_and_kernels_as_arguments_reach_the_compiler_without_torch():
    @triton.jit
    def gather(source, pair, ACT: tl.constexpr):
        tile = ACT(source.load([0, 0]))
        tl.store(pair[0] + tl.arange(0, 16), tl.sum(tile, 1) + pair[1])

    descriptor = TensorDescriptor.from_tensor(torch.ones(64, 64), [16, 16])
    with compiler(gather, (descriptor, (torch.ones(16), 5, torch.ones(0)))) as compile_config:
        assert compile_config(ACT=amplify).metrics["shared"] > 0
        assert "torch" not in compile_config.worker.call("modules", timeout_s=10)


def test_tritons_heuristics_are_evaluated_for_each_config():
    wrapped = triton.heuristics({"BLOCK": lambda args: args["n"] // args["shift"]})(scale)
    with compiler(wrapped, vectors()) as compile_config:
        assert compile_config(shift=2).digest
        with pytest.raises(Failure, match="32 is unlucky"):
            compile_config(shift=32)


@pytest.mark.parametrize(("dtype", "narrow"), [(torch.float16, True), (torch.float32, False)])
def test_atomic_additions_in_a_narrow_type_are_noticed(dtype, narrow):
    @triton.jit
    def total(X, Total):
        tl.atomic_add(Total + tl.arange(0, 64), tl.load(X + tl.arange(0, 64)).to(Total.dtype.element_ty))

    with compiler(total, (torch.ones(64).half(), torch.ones(64, dtype=dtype))) as compile_config:
        assert compile_config().narrow_atomics == narrow


def test_a_binary_travels_to_a_host_that_shares_no_files(tmp_path, monkeypatch):
    problem = make_problem(adapter="triton", fn=scale, args=vectors(), grid=(1,), parameters=tuple(scale.arg_names))
    problem = attrs.evolve(problem, space=tunefork.Space(BLOCK=[32, 64], shift=1))
    task_for = tunefork.lookup(tunefork.Provider, "cuda").precompiler(problem)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "there"))
    package = pickle.loads(pickle.dumps(task_for({"BLOCK": 64, "shift": 1})))()
    with pytest.raises(Failure, match="32 is unlucky"):
        task_for({"BLOCK": 32, "shift": 1})()
    shutil.rmtree(tmp_path / "there")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "here"))
    problem.adapter.adopt(package)
    with compiler(scale, vectors()) as compile_config:
        assert [compile_config(BLOCK=block, shift=1).cached for block in (64, 128)] == [True, False]


def test_a_binary_that_the_caller_has_already_travels_too(tmp_path, monkeypatch):
    def is_cached():
        with compiler(triton.jit(square.fn), args) as compile_config:  # A new kernel, as in a later process.
            return compile_config(PRECISION="ieee").cached

    args = torch.ones(32, 32), torch.ones(32, 32)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "here"))
    assert not is_cached()
    problem = make_problem(adapter="triton", fn=triton.jit(square.fn), args=args, grid=(1,))
    problem = attrs.evolve(problem, space=tunefork.Space(PRECISION=["ieee"]), parameters=tuple(square.arg_names))
    task = pickle.dumps(tunefork.lookup(tunefork.Provider, "cuda").precompiler(problem)({"PRECISION": "ieee"}))
    shutil.rmtree(tmp_path / "here")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "there"))
    problem.adapter.adopt(pickle.loads(task)())
    assert is_cached()


def test_a_compiler_that_aborts_takes_only_its_worker(tmp_path, monkeypatch):
    for name, path in touchy_ptxas(tmp_path).items():
        monkeypatch.setenv(name, path)
    with compiler(faulty, (*vectors()[:2], torch.zeros(1), 1024)) as compile_config:
        assert compile_config(BLOCK=128, FAULT="none").digest
        with pytest.raises(Failure, match="SIGABRT"):
            compile_config(BLOCK=128, FAULT="compiler_abort")
