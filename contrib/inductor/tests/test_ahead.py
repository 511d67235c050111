"""Inductor's real coordinate descent and worker pool. Only the compile and the clock are scripted."""

import math
import os
import threading
import types
from concurrent.futures import Future

import pytest
import tunefork_inductor
from tunefork_inductor._ahead import Lookahead

KERNEL = """
import os, pathlib

class kernel:
    def _precompile_config(config):
        if config.num_warps == 16:
            raise RuntimeError("this one does not compile")
        pathlib.Path(__file__).with_name(f"{config.kwargs['XBLOCK']}-{config.num_warps}").write_text(str(os.getpid()))
"""


@pytest.fixture(scope="module")
def pool():
    from torch._inductor import async_compile, config

    with config.patch(compile_threads=4):
        async_compile.AsyncCompile.wait_pool_ready()
        yield
        async_compile.shutdown_compile_workers()


def descend(folder):
    """The winner, the configs in the order timed, and those that another process had compiled by then."""
    import triton
    from torch._inductor.runtime.coordinate_descent_tuner import CoordescTuner
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    folder.mkdir()
    (folder / "kernel.py").write_text(KERNEL)
    timed, ready = [], []

    def bench(launcher):
        block, warps = launcher.config.kwargs["XBLOCK"], launcher.config.num_warps
        timed.append((block, warps))
        if (mark := folder / f"{block}-{warps}").exists() and mark.read_text() != str(os.getpid()):
            ready.append((block, warps))
        return 1 + abs(math.log2(block / 1024)) + abs(math.log2(warps / 8))

    def launcher(config):
        return types.SimpleNamespace(config=config, n_regs=0, n_spills=0, shared=0, cache_hash="")

    kernel = object.__new__(CachingAutotuner)
    vars(kernel).update(
        fn=types.SimpleNamespace(fn=len, src="", __name__="kernel"),
        filename=str(folder / "kernel.py"),
        coordesc_tuner=CoordescTuner(inductor_meta={"warp_size": 32, "max_threads_per_block": 1024}),
        compile_results=[],
        lock=threading.Lock(),
        bench=bench,
        _precompile_config=lambda config: types.SimpleNamespace(make_launcher=lambda: launcher(config)),
        **dict.fromkeys(["heuristic_type", "save_cache_hook", "size_hints"]),
    )
    best = kernel._coordinate_descent_tuning(launcher(triton.Config({"XBLOCK": 128}, num_warps=4))).config
    assert "compare_config" not in vars(kernel.coordesc_tuner)
    return (best.kwargs["XBLOCK"], best.num_warps), timed, ready


def test_the_descent_takes_the_same_steps_and_finds_them_compiled(pool, tmp_path, warned):
    best, timed, ready = descend(tmp_path / "stock")
    assert (best, ready) == ((1024, 8), [])
    assert (1024, 16) in timed or (512, 16) in timed
    tunefork_inductor.enable()
    ours = descend(tmp_path / "ahead")
    assert ours[:2] == (best, timed)
    assert len(ours[2]) >= 3
    assert not warned()


@pytest.mark.parametrize("settings", [{"compile_ahead": False}, {"mode": "off"}])
def test_it_can_be_turned_off(pool, tmp_path, settings):
    tunefork_inductor.enable(**settings)
    assert descend(tmp_path / "kernel")[2] == []


def test_a_broken_pool_costs_one_warning(pool, tmp_path, warned, monkeypatch):
    from torch._inductor.async_compile import AsyncCompile

    tunefork_inductor.enable()
    monkeypatch.setattr(AsyncCompile.process_pool(), "submit", lambda *args: 1 / 0)
    assert descend(tmp_path / "kernel")[0] == (1024, 8)
    assert warned() == ["tunefork-inductor: nothing is compiled ahead: ZeroDivisionError: division by zero"]


def test_no_more_jobs_run_than_there_are_workers_over_all_kernels():
    jobs, running = {}, set()

    def submit(config):
        jobs[config] = Future()
        if config == 11:
            jobs[config].set_result(None)
        return jobs[config]

    ahead = Lookahead(submit, lambda n: (n + 1, n - 1), lambda n: n, workers=3, running=running)
    ahead.prepare(11, leader=10)
    assert list(jobs) == [11, 9, 12]
    ahead.prepare(11, leader=10)
    assert list(jobs) == [11, 9, 12, 8]
    next_kernel = Lookahead(submit, lambda n: (n + 1, n - 1), lambda n: n, workers=3, running=running)
    next_kernel.prepare(21, leader=20)
    assert list(jobs) == [11, 9, 12, 8]


POINTWISE = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties

@triton_heuristics.pointwise(
    size_hints={"x": 1 << 20},
    filename=__file__,
    triton_meta={
        "signature": {"out_ptr0": "*fp32", "xnumel": "i32", "XBLOCK": "constexpr"},
        "device": DeviceProperties(type="cuda", index=0, multi_processor_count=132, cc=90, major=9, warp_size=32),
        "constants": {},
        "configs": [{}],
    },
    inductor_meta={"grid_type": "Grid1D", "kernel_name": "fill", "mutated_arg_names": []},
)
@triton.jit
def fill(out_ptr0, xnumel, XBLOCK: tl.constexpr):
    index = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    tl.store(out_ptr0 + index, 1.0, index < xnumel)

def compile_without_a_card(config, real=fill._precompile_config):
    from unittest import mock
    with mock.patch.object(triton_helpers, "set_driver_to_gpu"):
        return real(config)

fill._precompile_config = compile_without_a_card
"""


def test_what_a_worker_compiles_is_a_hit_in_tritons_cache(pool, tmp_path, monkeypatch):
    import triton
    from torch._inductor.async_compile import AsyncCompile
    from tunefork_inductor._internals import compile_config

    (path := tmp_path / "kernel.py").write_text(POINTWISE)
    monkeypatch.setenv("TRITON_CACHE_DIR", cache := str(tmp_path / "cache"))
    job = (str(path), "fill", {"TRITON_CACHE_DIR": cache}, triton.Config({"XBLOCK": 256}, num_warps=2))
    AsyncCompile.process_pool().submit(compile_config, *job).result()
    (binary,) = tmp_path.rglob("*.cubin")
    written = binary.stat().st_mtime_ns
    compile_config(*job)
    assert [each.stat().st_mtime_ns for each in tmp_path.rglob("*.cubin")] == [written]
