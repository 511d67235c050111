"""The torch-free worker, with Triton's real compiler and launcher, on a scripted CUDA driver."""

import contextlib

import pytest
import torch
import triton
import triton.language as tl

from support.card.compiling import compiler, pack
from support.problems import H100
from tunefork.kit import Failure, Worker
from tunefork_providers.cuda.hardware import CudaHardware

HANDLE, ARENA = bytes(63) + b"\x03", 3 << 32

# The scripted driver fits 4 blocks on each of 132 processors, which have room for 2,048 threads.
METRICS = {"regs": 40, "spills": 0, "occupancy": 0.25, "waves": 0.03}


@triton.jit
def double(X, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, 2 * tl.load(X + at, at < n), at < n)


@pytest.fixture
def attached(library, tmp_path, monkeypatch):
    log = tmp_path / "log"
    monkeypatch.setenv("DRIVER_LOG", str(log))

    @contextlib.contextmanager
    def attach(timer="events"):
        job, launch = pack(double, (torch.ones(1000), 1000), lambda meta: (-(-1000 // meta["BLOCK"]),), timer)
        preload = [f"{job.runtime}.preload"]
        worker = Worker("support.services:InspectableRunner", CudaHardware, H100, False, preload=preload)

        def call(method, *args):
            log.write_text("")
            return worker.call(method, *args, timeout_s=120), log.read_text().splitlines()

        with contextlib.closing(worker):
            call("attach", job, HANDLE)
            yield call, launch, f"{ARENA + job.layout.blocks[0].offset:x}"

    return attach


def test_a_launch_gets_the_copy_the_grid_and_the_workers_stream_without_torch(attached):
    with attached() as (call, launch, copy):
        assert call("load", launch(num_warps=8))[0] == {**METRICS, "occupancy": 0.5}
        call("warm_up")
        launched, checksum = [f"launch grid 16 threads 256 stream 0x7 on {copy}", "sync"], ["zero 8"]
        assert call("launch", launch(num_warps=8))[1] == checksum + launched + checksum
        assert "torch" not in call("modules")[0]


def test_a_binary_is_recalled_only_once_it_is_compiled_and_only_for_the_same_specialisation(
    attached, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with attached() as (call, launch, _), compiler(double, (torch.ones(1000), 1000), (16,)) as compile_config:
        assert call("recall", launch())[0] is None
        digest = compile_config().digest
        binary, metrics = call("recall", launch())[0]
        assert (binary.digest, metrics) == (digest, METRICS)
        assert call("recall", launch(num_warps=8))[0] is None


def test_the_launcher_is_built_before_any_binary_is(attached, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    with attached() as (call, launch, _), compiler(double, (torch.ones(1000), 1000)) as compile_config:
        compile_config.worker.call("anticipate", launch(), timeout_s=120)
        modules = set(tmp_path.rglob("__triton_launcher*.so"))
        assert not list(tmp_path.rglob("*.cubin"))
        call("load", launch(BLOCK=128))
    assert modules == set(tmp_path.rglob("__triton_launcher*.so"))


def test_each_sample_resets_what_was_written_flushes_with_what_fits_and_is_held_until_queued(attached):
    with attached() as (call, launch, copy):
        call("sample", launch(BLOCK=512), 1, [0], True)
        samples, log = call("sample", launch(BLOCK=512), 2, [0], False)
        assert call("detach") == (True, ["free"] * 3 + ["close"])
    timed = ["event, held", f"launch grid 2 threads 128 stream 0x7 on {copy}", "event, held"]
    assert samples == ([125, 125], True)
    reset = f"copy 500000000 to {copy}"
    assert log == [reset, f"demote 8192 lines at {ARENA:x}", f"zero {32 << 20}", *timed] * 2 + ["sync", reset, "zero 8"]


def test_no_sample_is_held_where_each_launch_blocks_the_host(attached, monkeypatch):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    with attached() as (call, launch, _):
        assert [line for line in call("sample", launch(), 2, [], True)[1] if "event" in line] == ["event"] * 4


def test_the_graph_timer_launches_only_while_it_records(attached):
    with attached("graph") as (call, launch, _):
        assert any("launch" in line for line in call("sample", launch(), 1, [], True)[1])
        assert call("sample", launch(), 1, [], False)[1] == ["event, held"] * 4 + ["sync", "zero 8"]


def test_an_illegal_access_is_a_crash_that_ends_the_worker(attached):
    with attached() as (call, _, _):
        faulting = pack(double, (torch.ones(1000), 1000), (13,))[1]
        with pytest.raises(Failure, match="an illegal memory access") as caught:
            call("launch", faulting())
    assert caught.value.status == "crash"
