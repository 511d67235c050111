"""What a function returns reaches the judge whole, and a large tensor without being pickled."""

import threading
import types

import pytest
import torch

import tunefork
from tunefork import Device, Space
from tunefork_kit.arguments.returned import pack_outputs, unpack_outputs
from tunefork_providers.cpu.hardware import CpuHardware


def test_large_tensors_go_through_shared_memory_and_outlast_it():
    worker, caller = (CpuHardware(Device("cpu", "host"), True) for _ in range(2))
    values = (torch.randn(1025, 1024).t(), torch.randn(1 << 22).to(torch.float8_e4m3fn), torch.arange(3))
    data = pack_outputs({"return": values}, {}, worker)
    found = unpack_outputs(data, {}, caller)["return"]
    worker.release()
    assert len(data) < 2000
    assert all(a.dtype == b.dtype and a.float().equal(b.float()) for a, b in zip(found, values, strict=True))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_fault_in_the_last_element_of_a_large_answer_is_seen(device):
    def double(x, skips):
        y = 2 * x
        y[-1] += 100 * skips
        return x + 1, y

    x = torch.randn(1 << 20, device=device)
    result = tunefork.tune(double, (x,), space=Space(skips=[1, 0]), reference=lambda x: (x + 1, 2 * x))
    assert {trial.config["skips"]: trial.status for trial in result.trials} == {1: "wrong", 0: "ok"}


@pytest.mark.parametrize(
    "pack",
    [
        lambda y: (y, (each for each in ())),
        lambda y: types.SimpleNamespace(y=y, done=threading.Event()),
        lambda y: torch.quantize_per_tensor(y, 0.1, 0, torch.qint8),
        lambda y: y.to(torch.uint8).view(torch.uint4),
    ],
    ids=["a generator", "an event", "quantized", "four bits"],
)
def test_what_cannot_be_pickled_hides_no_wrong_array(pack):
    def scale(x, top, by):
        top.copy_(x.max())
        return pack(by * x)

    args = (torch.arange(1.0, 5), torch.zeros(()))
    result = tunefork.tune(scale, args, space=Space(by=[2, 1]), reference=lambda x, top: scale(x, top, 1))
    assert [trial.status for trial in result.trials] == ["wrong", "ok"]
