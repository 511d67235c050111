"""Whole runs, with real workers and Triton's real compiler and HIP launcher, on the scripted runtime."""

import subprocess
import sys

import attrs
import pytest
import torch
import triton
import triton.language as tl
from tunefork_amd.diagnosis import without_device

import tunefork
from tunefork import Device, Provider, UsageError, lookup
from tunefork.testing import ProviderContract
from tunefork_kit.isolated import opening


@triton.jit
def double(X, Y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, 2 * tl.load(X + at, at < n), at < n)


# The scripted runtime takes 10 us for each block. With 7 blocks it computes wrongly, and with 13 it faults.
GRIDS = {256: 4, 512: 2, 1024: 1, 128: 7, 64: 13}


def tune(configs, **options):
    x, y = torch.arange(1000.0), torch.zeros(1000)
    result = tunefork.tune(
        double,
        args=(x, y, 1000),
        space=configs,
        grid=lambda meta: (GRIDS[meta["BLOCK"]],),
        reference=lambda x, y, n: 2 * x,
        **options,
    )
    assert not y.any()
    return result


class TestContract(ProviderContract):
    @pytest.fixture
    def provider(self, tensors_on_card):
        return "amd"

    @pytest.fixture
    def kernel(self):
        return tunefork.Kernel(
            fn=double,
            space=[{"BLOCK": size} for size in (256, 100, 128, 512)],
            make_args=lambda shape, dtype, place: (torch.arange(1000.0), torch.zeros(1000), 1000),
            grid=lambda meta: (GRIDS.get(meta["BLOCK"], 1),),
            reference=lambda x, y, n: 2 * x,
        )

    @pytest.fixture
    def faulty(self):
        return {"failing": [{"BLOCK": 100}], "wrong": [{"BLOCK": 128}]}


def test_it_is_picked_unnamed_and_outlives_a_fault(tensors_on_card, script):
    live = script("live_objects").value
    result = tune([*({"BLOCK": size} for size in (256, 64, 128, 512)), {"BLOCK": 512, "num_warps": 32}])
    assert (result.provider, result.checked) == ("amd", "reference")
    assert "amd" in result.heuristics
    assert [trial.status for trial in result.trials] == ["ok", "crash", "wrong", "ok", "rejected"]
    assert "Memory access fault" in result.trials[1].error
    assert [trial.time_us for trial in result.ranked] == pytest.approx([20, 40])
    assert result.best.metrics["regs"] == 24
    assert script("live_objects").value == live


@pytest.mark.parametrize("timer", ["graph", "inductor:benchmark_iters=2,memory_warmup_iters=1"])
def test_other_timers_leave_out_resets_and_flushes(tensors_on_card, timer):
    result = tune([{"BLOCK": 256}, {"BLOCK": 512}], timer=timer)
    assert [trial.time_us for trial in result.ranked] == pytest.approx([20, 40], rel=1e-3)


def test_a_cooperative_launch_works(tensors_on_card):
    assert tune([{"BLOCK": 256, "launch_cooperative_grid": True}]).best.time_us == pytest.approx(40)


def test_workers_compile_for_buffer_instructions_as_the_caller_will(tensors_on_card, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("AMDGCN_USE_BUFFER_OPS", "1")
    tune([{"BLOCK": 256}])
    (compiled,) = tmp_path.rglob("double.ttir")
    assert compiled.read_text().count("tt.pointer_range = 32") == 2


def test_no_worker_imports_torch(tensors_on_card, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise SystemExit('a worker imported torch')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("HIP_NEW_SERVER", "1")
    result = tune([{"BLOCK": 256}])
    assert result.best.time_us == pytest.approx(40)
    assert not any("caller's process" in note for note in result.notes)


def test_triton_fails_on_the_options_that_are_rejected_unseen(tensors_on_card):
    configs = [{"BLOCK": 256, **options} for options in ({}, {"maxnreg": 128}, {"num_warps": 3}, {"num_warps": 32})]
    assert [trial.status for trial in tune(configs).trials] == ["ok", *["rejected"] * 3]
    unadvised = tune(configs, heuristics=[]).trials
    assert [trial.status for trial in unadvised] == ["ok", "compile_error", "compile_error", "launch_error"]


def test_it_takes_the_options_of_cuda_and_passes_them_on(tensors_on_card, monkeypatch):
    def options(name):
        return {field.name: field.default for field in attrs.fields(type(lookup(Provider, name))) if field.init}

    def open_bench(*args, **options):
        given.update(options)
        return real(*args, **options)

    assert options("amd") == options("cuda")
    given, real = {}, opening.open_bench
    monkeypatch.setattr(opening, "open_bench", open_bench)
    assert tune([{"BLOCK": 256}], provider="amd:workers=1,cut=false,linger_s=0.5").best.config["BLOCK"] == 256
    assert (given["compilers"], given["cut"], given["linger_s"], given["isolate"]) == (1, False, 0.5, True)


def test_the_device_is_described_from_torch(card):
    provider = lookup(Provider, "amd")
    device = provider.find_device("cuda:1")
    assert (device.place, device.vendor, device.arch, device.warp_size) == ("cuda:1", "amd", "gfx942", 64)
    assert (provider.priority(device), lookup(Provider, "cuda").priority(device)) == (100, None)
    assert provider.priority(Device("cuda", vendor="nvidia")) is None
    assert [provider.find_device(place) for place in ("cpu", "cuda:2")] == [None, None]
    del card.shared_memory_per_block
    card.gcnArchName = "gfx950"
    assert provider.find_device(None).shared_bytes == 160 << 10


def test_capturing_and_waiting_go_to_torch_for_amd_devices_only(device, monkeypatch):
    provider, waited = lookup(Provider, "amd"), []
    assert not provider.capturing(device)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", waited.append)
    assert provider.capturing(device)
    assert not provider.capturing(Device("cpu"))
    provider.synchronize(attrs.evolve(device, index=1))
    provider.synchronize(Device("cpu"))
    assert waited == [1]


@pytest.mark.skipif(torch.version.hip is not None, reason="it needs a torch without ROCm")
def test_naming_it_without_a_card_is_a_usage_error():
    with pytest.raises(UsageError, match="needs an AMD GPU, but PyTorch finds none"):
        tunefork.tune(lambda size: size, space={"size": [1]}, provider="amd")


def test_naming_it_for_arguments_elsewhere_is_a_usage_error(card):
    with pytest.raises(UsageError, match="these are on cpu"):
        tunefork.tune(lambda x, size: x, args=(torch.ones(1),), space={"size": [1]}, provider="amd")


def test_loading_the_plugin_imports_neither_torch_nor_triton():
    code = "import sys, tunefork_amd.hardware; sys.exit(bool({'torch', 'triton'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def faults():
    return {each.subject: each.status for each in lookup(Provider, "amd").diagnose() if each.status != "ok"}


def test_the_doctor_names_each_fault(card, script, monkeypatch):
    assert faults() == {}
    script("no_sharing").value = 1
    assert faults() == {"HIP memory sharing": "warning"}
    script("no_sharing").value, script("version").value = 0, 50700000
    assert faults() == {"HIP runtime": "error"}
    script("version").value, card.gcnArchName = 60400000, "gfx1100"
    assert faults() == {"AMD heuristics": "warning"}
    monkeypatch.setenv("TRITON_LIBHIP_PATH", "/elsewhere/libamdhip64.so")
    assert faults()["HIP runtime"] == "error"


def test_the_doctor_says_why_there_is_no_device(tmp_path, monkeypatch):
    def finding():
        (diagnosis,) = without_device(str(tmp_path / "kfd"))
        return diagnosis.finding

    assert finding().startswith("none found")
    (tmp_path / "kfd").touch()
    monkeypatch.setattr(torch.version, "hip", None)
    assert "has no ROCm" in finding()
    monkeypatch.setattr(torch.version, "hip", "7.1")
    assert finding() == "PyTorch finds none"


@pytest.mark.gpu
@pytest.mark.skipif(torch.version.hip is None, reason="it needs an AMD GPU")
def test_a_real_card_tunes_a_kernel():
    # In a process of its own, as this one may have loaded the scripted runtime.
    command = [sys.executable, "-m", "tunefork", "tune", "matmul", "--provider", "amd", "--max-trials", "8"]
    subprocess.run(command, check=True)
