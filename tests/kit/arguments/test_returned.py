"""What a function returns reaches the judge whole, and a large tensor without being pickled."""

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
