import ctypes
import gc
import threading
import time

import psutil
import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tunefork
from tunefork import Space
from tunefork_providers.cuda import ptx
from tunefork_providers.cuda.driver import Driver
from tunefork_providers.cuda.hardware import CudaHardware

pytestmark = pytest.mark.gpu


@triton.jit
def accumulate(X, Total, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(Total + at % 64, tl.load(X + at, at < n, 0.0))


@triton.jit
def double(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, (2 * tl.load(X + at, at < n).to(tl.float32)).to(Y.dtype.element_ty), at < n)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def tune_double(n=1 << 20, dtype=torch.float32, **settings):
    x = torch.randn(n, device="cuda").to(dtype)
    settings = {"space": Space(BLOCK=[256, 1024]), "store": False, **settings}
    return tunefork.tune(double, (x, torch.empty_like(x), n), grid=grid, **settings)


def statuses(result):
    return [trial.error if trial.status not in ("ok", "duplicate") else trial.status for trial in result.trials]


def test_configs_with_one_binary_are_timed_once_by_a_worker_without_torch():
    class Look(tunefork.Handler):
        libraries = None

        def trial(self, trial):
            workers = [child for server in psutil.Process().children() for child in server.children()]
            workers = [each for each in workers if "tunefork_kit" in " ".join(each.cmdline())]
            self.libraries = self.libraries or " ".join(area.path for each in workers for area in each.memory_maps())

    look = Look()
    result = tune_double(space=Space(BLOCK=[256, 1024], num_stages=[2, 3]), handlers=look)
    assert statuses(result) == ["ok", "duplicate", "ok", "duplicate"]
    assert result.best.metrics["regs"] > 0
    assert "libcuda" in look.libraries
    assert "libtorch" not in look.libraries


def test_the_callers_launch_finds_the_winner_compiled():
    result = tune_double(space=Space(BLOCK=[64, 2048]))
    hits = []
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = lambda **event: hits.append(event["cache_hit"])
        double[grid](torch.ones(16, device="cuda"), torch.ones(16, device="cuda"), 16, **result.best.config)
    assert hits == [True]


@pytest.mark.parametrize(
    "timer", ["events", "events:l2=warm", "graph", "graph:l2=cold", "clock", "clock:l2=warm", "inductor"]
)
def test_each_timer_tells_a_poor_config_from_a_good_one(timer):
    result = tune_double(1 << 24, space=Space(BLOCK=[16, 1024]), timer=timer)
    assert statuses(result) == ["ok", "ok"]
    assert result.best.config == {"BLOCK": 1024}
    assert result.best.timer.startswith(timer)


def test_the_graph_timer_runs_pytorch_functions():
    def repeat(x, times):
        for _ in range(times):
            y = x * 2
        return y

    result = tunefork.tune(repeat, (torch.randn(4096, device="cuda"),), space=Space(times=[8, 1]), timer="graph")
    assert result.best.config == {"times": 1}
    assert result.checked == "vote"


def test_atomic_sums_start_from_the_same_memory_and_are_not_unstable():
    x, total = torch.randn(1 << 18, device="cuda"), torch.ones(64, device="cuda")
    result = tunefork.tune(
        accumulate,
        (x, total, len(x)),
        space=Space(BLOCK=[128, 512, 2048]),
        grid=grid,
        reference=lambda x, total, n: total + x.view(-1, 64).sum(0),
    )
    assert statuses(result) == ["ok"] * 3
    assert total.tolist() == [1] * 64


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.float64])
def test_unusual_dtypes_are_checked(dtype):
    result = tune_double(dtype=dtype, reference=lambda x, y, n: (2 * x.float()).to(dtype))
    assert statuses(result) == ["ok", "ok"]
    assert result.checked == "reference"


def test_outputs_are_found_inside_descriptors_and_tuples():
    @triton.jit
    def spread(source, target, pair, BUG: tl.constexpr):
        tile = source.load([tl.program_id(0) * 16, 0])
        target.store([tl.program_id(0) * 16, 0], tile + (BUG == 1))
        tl.store(pair[1] + tl.program_id(0), tl.sum(tile) * pair[0] + (BUG == 2))

    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("descriptors need Hopper")
    x = torch.randn(64, 32, device="cuda")
    descriptors = [TensorDescriptor.from_tensor(each, [16, 32]) for each in (x, torch.zeros_like(x))]
    space = [{"BUG": 1}, {"BUG": 2}, {"BUG": 0, "num_warps": 2}, {"BUG": 0, "num_warps": 4}]
    result = tunefork.tune(spread, (*descriptors, (3, x.new_zeros(4))), space=space, grid=(4,))
    assert [trial.status for trial in result.trials] == ["wrong", "wrong", "ok", "ok"]
    assert "target[0]" in result.trials[0].error
    assert "pair[0]" in result.trials[1].error


def test_a_misaligned_view_stays_misaligned():
    x = torch.randn(4097, device="cuda")[1:]
    result = tunefork.tune(double, (x, torch.zeros_like(x), 4096), space=Space(BLOCK=[256, 1024]), grid=grid)
    assert statuses(result) == ["ok", "ok"]


def test_memory_and_random_state_are_as_before():
    x = torch.randn(1 << 26, device="cuda")
    args = (x, torch.empty_like(x), len(x))
    settings = {"space": Space(BLOCK=[256, 1024]), "grid": grid, "provider": "cuda:linger_s=0", "store": False}
    settings["reference"] = lambda x, y, n: 2 * x + 0 * torch.randn_like(x)
    tunefork.tune(double, args, **settings)
    gc.collect()  # Earlier tests' tensors must not be freed in the middle of the second run.
    torch.cuda.empty_cache()
    state, held, free = torch.cuda.get_rng_state(), torch.cuda.memory_reserved(), torch.cuda.mem_get_info()[0]
    tunefork.tune(double, args, **settings)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert torch.cuda.memory_reserved() == held
    assert torch.cuda.mem_get_info()[0] >= free - (16 << 20)


def test_with_no_room_for_a_second_context_it_tunes_in_this_process():
    tune_double(provider="cuda:linger_s=0")
    torch.cuda.empty_cache()
    hog = torch.empty(torch.cuda.mem_get_info()[0] - (200 << 20), dtype=torch.uint8, device="cuda")
    try:
        result = tune_double()
    finally:
        del hog
        torch.cuda.empty_cache()
    assert statuses(result) == ["ok", "ok"]
    assert "ran in the caller's process" in result.notes[0]


def test_it_tunes_from_a_thread_on_a_side_stream():
    results = []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            results.append(tune_double(reference=lambda x, y, n: 2 * x))

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert statuses(results[0]) == ["ok", "ok"]


def test_the_checksum_sees_any_one_byte_and_any_swap_of_words(worker_side):
    memory = torch.randint(0, 256, (8 * 1_000_003,), dtype=torch.uint8, device="cuda")

    def checksum():
        torch.cuda.synchronize()
        return worker_side.checksum(memory.data_ptr(), len(memory))

    sums = [checksum()]
    assert checksum() == sums[0] != 0
    for at in (0, 7, 8 * 31, 4_000_001, len(memory) - 1):
        memory[at] ^= 0x80
        sums.append(checksum())
    memory.view(torch.int64)[:2] = memory.view(torch.int64)[:2].flip(0)
    assert len({*sums, checksum()}) == 7


@pytest.fixture
def worker_side():
    hardware = CudaHardware(tunefork.lookup(tunefork.Provider, "cuda").find_device(None), False)
    with hardware.current():
        yield hardware
        hardware.release()


def test_the_device_begins_a_sample_once_it_is_all_queued_and_no_sooner(worker_side, monkeypatch):
    patience_s = 20
    monkeypatch.setattr(ptx, "_GATE_PATIENCE_NS", patience_s * 10**9)
    cuda, query = Driver(), ctypes.CDLL("libcuda.so.1").cuEventQuery
    marker, began = cuda.make("cuEventCreate", 0), []

    def slow_launch():
        cuda.cuEventRecord(marker, worker_side.stream)
        time.sleep(0.05)
        began.append(query(ctypes.c_void_p(marker)) == 0)

    gives_up_at = time.monotonic() + patience_s
    worker_side.spans_us(lambda: slow_launch, 2)
    assert began == [False, False]
    assert time.monotonic() < gives_up_at


def test_a_launch_that_waits_for_the_device_does_not_hang_behind_the_gate(worker_side):
    assert len(worker_side.spans_us(lambda: worker_side.synchronize, 3)) == 3
