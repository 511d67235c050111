"""What only a real GPU shows of the drop-in."""

import gc
import os
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from tunefork import Space
from tunefork_providers.cuda.hardware import CudaHardware

pytestmark = pytest.mark.gpu

SPACE = Space(BLOCK=[16, 1024], num_warps=[4, 8])


@triton.jit
def double(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, 2 * tl.load(X + at, at < n), at < n)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def doubled(kernel, x):
    y = torch.empty_like(x)
    kernel[grid](x, y, x.numel())
    return y


def test_a_new_key_does_not_break_a_graph_capture(caplog):
    x = torch.randn(1 << 22, device="cuda")
    doubled(tunefork.autotune(SPACE, ["n"])(double), x)
    kernel, graph = tunefork.autotune(SPACE, ["n"])(double), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        whole, part = doubled(kernel, x), doubled(kernel, x[:5001])
    x.normal_()
    graph.replay()
    assert (whole.equal(2 * x), part.equal(2 * x[:5001])) == (True, True)
    assert [config.kwargs for config in kernel.cache.values()] == [{"BLOCK": 1024}] * 2
    assert "during graph capture" in caplog.text


def test_nor_does_deciding_it_collect_a_graph_that_the_program_has_dropped():
    x, cycle = torch.randn(4096, device="cuda"), [torch.cuda.CUDAGraph()]
    doubled(tunefork.autotune(SPACE, ["n"])(double), x)
    with torch.cuda.graph(cycle[0]):
        x.mul_(2)
    cycle.append(cycle)
    collections = []

    def pruner(configs, arguments, **_):
        """It stands for any step that makes enough objects for a full collection."""
        collections.append(gc.isenabled() and gc.collect())
        return configs

    configs = [triton.Config({"BLOCK": each}) for each in (16, 64)]
    kernel = tunefork.autotune(configs, ["n"], {"early_config_prune": pruner})(double)
    gc.collect()
    del cycle
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = doubled(kernel, x)
    graph.replay()
    gc.collect()
    assert (y.equal(2 * x), set(collections)) == (True, {False})


def test_copies_that_are_freed_during_a_capture_do_not_break_it():
    hardware, x = CudaHardware(tunefork.Device("cuda"), True), torch.ones(4, device="cuda")
    with hardware.current():
        address = hardware.allocate(1 << 21)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        with hardware.current():
            hardware.free(address)
        x.mul_(2)
    graph.replay()
    assert x.tolist() == [2] * 4


def test_launches_stay_right_when_dtype_alignment_or_stream_changes():
    kernel, side = tunefork.autotune(SPACE, [])(double), torch.cuda.Stream()
    x = torch.randn(4097, device="cuda")
    for each in (x[:4096], x[1:], x.half()[:4096], x[:4001]) * 2:
        assert doubled(kernel, each).equal(2 * each)
    with torch.cuda.stream(side):
        torch.cuda._sleep(50_000_000)
        late = doubled(kernel, x[:4096].fill_(3))
    side.synchronize()
    assert late.tolist() == [6] * 4096


@pytest.mark.parametrize("context", [torch.inference_mode, lambda: torch.device("cuda")], ids=["inference", "device"])
def test_it_tunes_under_torchs_modes(context):
    kernel = tunefork.autotune(SPACE, ["n"])(double)
    with context():
        assert doubled(kernel, torch.ones(4096, device="cuda")).tolist() == [2] * 4096
    assert [result.checked for result in kernel.results.values()] == ["vote"]


@pytest.mark.parametrize("role", ["input", "output"])
def test_an_argument_larger_than_free_memory_is_tuned_on_only_if_it_is_not_written(caplog, role):
    torch.cuda.empty_cache()
    cache = torch.empty(int(0.6 * torch.cuda.mem_get_info()[0]) // 4, device="cuda").uniform_()
    cache[:4096] = 1
    kernel, small = tunefork.autotune(SPACE, ["n"])(double), torch.ones(4096, device="cuda")
    try:
        kernel[grid](*((cache, small) if role == "input" else (small, cache)), 4096)
        assert (small + cache[:4096]).tolist() == [3] * 4096
    finally:
        del cache
        torch.cuda.empty_cache()
    assert [result.checked for result in kernel.results.values()] == (["vote"] if role == "input" else [])
    assert ("no room for a copy" in caplog.text) == (role == "output")


def test_the_time_of_a_configs_hook_counts():
    def dawdle(named):
        torch.cuda._sleep(1_000_000)

    configs = [triton.Config({"BLOCK": 1024}, pre_hook=dawdle), triton.Config({"BLOCK": 32})]
    kernel = tunefork.autotune(configs, ["n"])(double)
    doubled(kernel, torch.ones(1 << 20, device="cuda"))
    assert kernel.best_config is configs[1]


@pytest.fixture
def toolchain():
    """Inductor points Triton at tools of its own, for the whole process."""
    with mock.patch.dict(os.environ), triton.knobs.nvidia.scope():
        yield


def test_inductor_and_triton_op_launch_the_stored_winner(caplog, toolchain):
    x = torch.randn(1 << 22, device="cuda")
    doubled(tunefork.autotune(SPACE, ["n"])(double), x)
    kernel = tunefork.autotune(SPACE, ["n"])(double)

    @torch.library.triton_op("tunefork_tests::double", mutates_args={})
    def operator(x: torch.Tensor) -> torch.Tensor:
        return doubled(torch.library.wrap_triton(kernel), x)

    from torch._inductor.utils import run_and_get_code

    for fn in (lambda x: doubled(kernel, x), lambda x: operator(x)):
        y, (code,) = run_and_get_code(torch.compile(fn, fullgraph=True), x)
        assert y.equal(2 * x)
        assert ("'BLOCK': 1024" in code, "'BLOCK': 16" in code) == (True, False)
    assert [record.message for record in caplog.records if record.name == "tunefork"] == []
