"""The whole package on a real card."""

import os
import re
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from tunefork_cuda import CudaKernel, cdiv

import tunefork
from tunefork import Space

pytestmark = pytest.mark.gpu

PACKAGE = Path(__file__).parents[1]
N = 100_003
BLOCKS = Space(BLOCK=[64, 128, 256])
FAULTY = """
enum Fault { none, wrong, overrun, illegal_access, endless, compiler_error };

template <Fault FAULT> __global__ void axpy(const float* x, float* y, float a, int n) {
  static_assert(FAULT != compiler_error, "this tile is not supported");
  const int at = blockIdx.x * BLOCK + threadIdx.x;
  if (at >= n + (FAULT == overrun)) return;
  if (FAULT == illegal_access) *(volatile float*)(y + (1LL << 40)) = 0;
  if (FAULT == endless) while (*(const volatile float*)x == *(const volatile float*)x) __nanosleep(1000);
  y[at] = FAULT == overrun && at == n ? 1.5f : y[at] + a * x[at] + (FAULT == wrong && at == n / 2);
}
"""


def axpy(**more):
    geometry = {"grid": lambda n, BLOCK: cdiv(n, BLOCK), "block": lambda BLOCK: BLOCK}
    return CudaKernel(FAULTY, "axpy", constants={"FAULT": "none"}, **geometry, **more)


def arguments(n=N):
    return torch.randn(n, device="cuda"), torch.ones(n, device="cuda"), 2.0, n


def reference(x, y, a, n):
    y += a * x


def test_each_fault_costs_one_trial_and_names_its_cause():
    expected = {
        "wrong": ("wrong", "y"),
        "overrun": ("wrong", "out of bounds"),
        "illegal_access": ("crash", "illegal memory access"),
        "endless": ("timeout", "still running"),
        "compiler_error": ("compile_error", "axpy.cu(5): error: static assertion failed"),
    }
    space = [{"BLOCK": 128, "FAULT": fault} for fault in ("none", *expected)] + [{"BLOCK": 256, "FAULT": "none"}]
    x, y, a, n = arguments()
    result = tunefork.tune(axpy(), (x, y, a, n), space=space, reference=reference, timeout=5)
    assert len(result.trials) == len(space)
    for trial in result.trials:
        status, cause = expected.get(trial.config["FAULT"], ("ok", ""))
        assert (trial.status, cause in (trial.error or "")) == (status, True), trial
    assert result.best.metrics["regs"] > 0
    assert 0 < result.best.metrics["occupancy"] <= 1
    assert not any("caller's process" in note for note in result.notes)
    axpy()(x, y, a, n, **result.best.config)
    torch.testing.assert_close(y, 1 + 2 * x)


def test_without_a_reference_a_wrong_answer_is_outvoted():
    space = [{"BLOCK": 512, "FAULT": "wrong"}, *({**config, "FAULT": "none"} for config in BLOCKS)]
    result = tunefork.tune(axpy(), arguments(), space=space)
    assert {trial.config["BLOCK"]: trial.status for trial in result.trials} == {
        512: "wrong",
        64: "ok",
        128: "ok",
        256: "ok",
    }


def test_scalars_of_every_width_arrive_unchanged():
    text = """
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    extern "C" __global__ void echo(signed char a, double* out, half b, long long c, bool d, __nv_bfloat16 e, float f,
                                    unsigned short g, double h, int2 i) {
      const double all[] = {double(a), __half2float(b), double(c), double(d), __bfloat162float(e), f, double(g), h,
                            double(i.y)};
      for (int at = 0; at < 9; at++) out[at] = all[at];
    }"""
    out, rest = torch.zeros(9, dtype=torch.float64, device="cuda"), [0.25, 2**40 + 1, True, -1.5, 3, 65535, 0.1]
    CudaKernel(text, "echo", grid=1, block=1)(-3, out, *rest, bytes([0, 0, 0, 0, 7, 0, 0, 0]))
    assert out.tolist() == [-3, *rest, 7]


def test_a_template_is_tuned_for_each_dtype_with_more_than_48_kib_of_shared_memory():
    text = """
    #include <cuda_bf16.h>
    template <class T, int BLOCK> __global__ void flip(const T* x, T* y, int n) {
      extern __shared__ float row[];
      for (int at = threadIdx.x; at < n; at += BLOCK) row[at] = float(x[blockIdx.x * n + at]);
      __syncthreads();
      for (int at = threadIdx.x; at < n; at += BLOCK) y[blockIdx.x * n + at] = T(row[n - 1 - at]);
    }"""
    flip = CudaKernel(text, "flip", grid=lambda x: len(x), block=lambda BLOCK: BLOCK, shared=lambda n: 4 * n)
    flip = tunefork.autotune(BLOCKS, reference=lambda x, y, n: y.copy_(x.flip(1)))(flip)
    for dtype in (torch.float32, torch.bfloat16):
        x = torch.randn(8, 20_000, device="cuda").to(dtype)
        flip(x, y := torch.zeros_like(x), 20_000)
        assert torch.equal(y, x.flip(1))
    assert [result.best.metrics["shared"] for result in flip.results.values()] == [80_000, 80_000]


def test_a_known_key_is_launched_on_the_current_stream_so_a_graph_captures_it():
    kernel, (x, y, a, n) = tunefork.autotune(BLOCKS)(axpy()), arguments()
    kernel(x, y, a, n)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(x, y, a, n)
    torch.testing.assert_close(y, 1 + 2 * x)
    graph.replay()
    graph.replay()
    torch.testing.assert_close(y, 1 + 6 * x)


def test_a_thread_that_has_no_context_can_launch():
    x, y, a, n = arguments()
    thread = threading.Thread(target=axpy(), args=(x, y, a, n), kwargs={"BLOCK": 64})
    thread.start()
    thread.join()
    torch.testing.assert_close(y, 1 + 2 * x)


def test_cupys_arrays_are_tuned_on_and_launched_on_cupys_stream():
    cupy = pytest.importorskip("cupy")
    x, y = cupy.arange(N, dtype="float32") / N, cupy.ones(N, dtype="float32")
    kernel = tunefork.autotune(BLOCKS, reference=reference)(axpy())
    kernel(x, y, 2.0, N)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        kernel(x, y, 2.0, N)
        graph = stream.end_capture()
        graph.launch(stream)
        graph.launch(stream)
        stream.synchronize()
    cupy.testing.assert_allclose(y, 1 + 6 * x, rtol=1e-5)
    assert [result.checked for result in kernel.results.values()] == ["reference"]


def test_the_graph_timer_works():
    result = tunefork.tune(axpy(), arguments(), space=BLOCKS, timer="graph")
    assert [trial.status for trial in result.trials] == ["ok"] * 3


@pytest.mark.parametrize("name", ["matmul", "stencil"])
def test_verify_passes_the_benchmarks_kernels_at_an_awkward_shape(name):
    target = runpy.run_path(str(PACKAGE / "benchmarks/kernels.py"))[name]
    shape = {size: 259 + 2 * at for at, size in enumerate(target.shape)}
    found = tunefork.verify(target, shape=shape, max_configs=8)
    assert (found.verdict, found.unusable, found.checked) == ("passed", (), "reference"), found


def test_the_readmes_program_runs_from_a_bundle(tmp_path):
    for file, text in re.findall(r"<!-- file: (\S+) -->\n```\w+\n(.*?)```", (PACKAGE / "README.md").read_text(), re.S):
        (tmp_path / file).write_text(text)

    def run(*words, **variables):
        command = [sys.executable, "-m", "tunefork", *words, "--", sys.executable, "app.py"]
        done = subprocess.run(command, cwd=tmp_path, env={**os.environ, **variables}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    run("bundle", "-o", "app.bundle")
    # `tune` searches in any mode.
    app = tmp_path / "app.py"
    app.write_text(re.sub(r".*\bresult\b.*", "", app.read_text()))
    frozen = ("run", "--mode", "frozen", "--on-miss", "error", "--bundle", "app.bundle")
    run(*frozen, TUNEFORK_STORE="off", TUNEFORK_CUDA_CACHE=str(tmp_path / "empty"))
    assert not (tmp_path / "empty").exists()
