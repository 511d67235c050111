"""What only a real card can show."""

import runpy
from pathlib import Path

import pytest
import tilelang
import tilelang.language as T
import torch
import tunefork_tilelang
from kernels import matmul, transpose

import tunefork
from tunefork import Space

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("nvcc")]
N = 1000
# TileLang guards its own accesses, so the faults are in CUDA.
FAULTS = """
__device__ int illegal_access(float* y, int n) { return *(volatile float*)(y + (1LL << 40)) = 0; }
__device__ int overrun(float* y, int n) { return y[n] = 1.5f; }
__device__ int endless(float* y, int n) { while (clock64() != -1) __nanosleep(1000); return 0; }
"""


@tilelang.jit(out_idx=[-1])
def double(width=128, fault="none"):
    n = T.dynamic("n")
    is_in_cuda = fault not in ("none", "wrong", "skips")
    error, end = float(fault == "wrong"), n - int(fault == "skips")

    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, width), threads=width, prelude=FAULTS) as block:
            for i in T.Parallel(width):
                if block * width + i < end:
                    Y[block * width + i] = 2 * X[block * width + i] + error
            if is_in_cuda:
                T.call_extern("int32", fault, T.access_ptr(Y[0], "w"), n)

    return main


@tilelang.jit
def add_twice(X, Y, factor: T.float32, width=128):
    """Two kernels, which work in place."""
    n = T.dynamic("n")
    X: T.Tensor((n,), "float32")
    Y: T.Tensor((n,), "float32")
    with T.Kernel(T.ceildiv(n, width), threads=width) as block:
        for i in T.Parallel(width):
            Y[block * width + i] += factor * X[block * width + i]
    with T.Kernel(T.ceildiv(n, width), threads=width) as block:
        for i in T.Parallel(width):
            Y[block * width + i] += X[block * width + i]


def halves(m, n, k):
    return (torch.randn(*shape, dtype=torch.float16, device="cuda") for shape in ((m, k), (k, n)))


def test_each_fault_costs_one_trial_and_names_its_cause():
    expected = {
        "wrong": ("wrong", "Y"),
        "skips": ("wrong", "Y"),
        "overrun": ("wrong", "out of bounds"),
        "illegal_access": ("crash", "illegal memory access"),
        "endless": ("timeout", "still running"),
        "undeclared": ("compile_error", '"undeclared" is undefined'),
    }
    space = [{"width": 128, "fault": fault} for fault in ("none", *expected)] + [{"width": 256, "fault": "none"}]
    x = torch.randn(N, device="cuda")
    # The limit holds for each compile too.
    result = tunefork.tune(double, (x,), space=space, reference=lambda x: 2 * x, timeout=20)
    assert len(result.trials) == len(space)
    for trial in result.trials:
        status, cause = expected.get(trial.config["fault"], ("ok", ""))
        assert (trial.status, cause in (trial.error or "")) == (status, True), trial
    assert (result.checked, any("caller's process" in note for note in result.notes)) == ("reference", False)
    assert torch.equal(tunefork_tilelang.build(double, **result.best.config)(x), 2 * x)


def test_without_a_reference_a_wrong_answer_is_outvoted():
    space = [{"width": 128, "fault": "wrong"}, *({"width": width, "fault": "none"} for width in (64, 128, 256))]
    result = tunefork.tune(double, (torch.randn(N, device="cuda"),), space=space)
    assert {trial.config["fault"]: trial.status for trial in result.trials} == {"wrong": "wrong", "none": "ok"}


@pytest.mark.parametrize("timer", ["events", "graph"])
def test_a_matmul_with_tma_is_checked_and_timed_and_its_cubin_serves_a_plain_call(timer, no_compiles):
    a, b = halves(1024, 512, 2048)
    space, sizes = Space(block_M=[64, 128], num_stages=[2, 16]), {"M": 1024, "N": 512, "K": 2048}
    result = tunefork.tune(matmul, (a, b), sizes, space=space, reference=lambda a, b: a @ b, timer=timer, heuristics=[])
    statuses = {(trial.config["num_stages"], trial.status) for trial in result.trials}
    assert (statuses, result.checked) == ({(2, "ok"), (16, "compile_error")}, "reference")
    # These 2 GFLOP cannot take less, so the launch was inside the span that is timed.
    assert result.best.time_us > 4
    answer = tunefork_tilelang.build(matmul, **sizes, **result.best.config)(a, b)
    torch.testing.assert_close(answer, a @ b, rtol=1e-2, atol=0.1)
    assert torch.equal(matmul(**sizes, **result.best.config)(a, b), answer)


@pytest.mark.parametrize("mode", ["tune", "background"])
def test_an_autotuned_kernel_serves_any_size_and_can_be_captured(mode):
    tuned = tunefork.autotune(Space(width=[64, 128, 256]), reference=lambda x: 2 * x, mode=mode)(double)
    kernel = tuned()
    for n in (N, 77):
        x = torch.randn(n, device="cuda")
        assert torch.equal(kernel(x), 2 * x)
    tunefork.wait()
    kernel(x)
    assert [result.checked for result in tuned.results.values()] == ["reference"]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = kernel(x)
    x.add_(1)
    graph.replay()
    assert torch.equal(y, 2 * x)


def test_an_eager_function_that_works_in_place_runs_once_on_the_programs_tensors():
    tuned = tunefork.autotune(Space(width=[64, 128, 256]))(add_twice)
    x, y = torch.arange(float(N), device="cuda"), torch.ones(N, device="cuda")
    tuned(x, y, 2.0)
    assert torch.equal(y, 1 + 3 * x)
    assert [[trial.status for trial in result.trials] for result in tuned.results.values()] == [["ok"] * 3]


def test_verify_passes_an_eager_function_at_an_awkward_shape():
    def make_args(shape, dtype, place):
        return (torch.randn(shape["M"], shape["N"], device=place),)

    target = tunefork.Kernel(
        fn=transpose, space=Space(tile=[16, 32]), shape={"M": 64, "N": 64}, make_args=make_args, reference=torch.t
    )
    found = tunefork.verify(target, shape={"M": 33, "N": 130})
    assert (found.verdict, found.configs_checked) == ("passed", 2)


def test_the_example_of_the_readme_runs(tmp_path):
    text = (Path(__file__).parents[1] / "README.md").read_text()
    (script := tmp_path / "app.py").write_text(text.partition("```python\n")[2].partition("```")[0])
    assert runpy.run_path(str(script))["result"].checked == "reference"
