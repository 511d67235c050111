import attrs
import pytest
import torch

import tunefork
from support.command import tunefork as command
from tunefork import Device, Result, Trial
from tunefork.kit import side_by_side

TRIALS = (
    Trial({"x": 1}, "ok", 20.0, metrics={"regs": 255, "spills": 12, "occupancy": 0.125, "waves": 3.88}),
    Trial({"x": 2}, "ok", 10.0, metrics={"regs": 128, "spills": 0, "occupancy": 0.25, "waves": 1.94}),
)
RESULT = Result(name="k", device=Device("cuda"), dtype="bfloat16", trials=TRIALS, flops=4e9, tensor_bytes=2e7)


def test_the_winner_stands_beside_the_baseline_and_the_ceilings():
    assert side_by_side(attrs.evolve(RESULT, ceiling_gb_s=4000, ceiling_tflop_s=800))[1:] == [
        ("registers", "128", "255", ""),
        ("spills", "0", "12", ""),
        ("occupancy", "25%", "12%", ""),
        ("waves", "1.94", "3.88", ""),
        ("GB/s (estimate)", "2,000 (50%)", "1,000 (25%)", "4,000, by a copy"),
        ("TFLOP/s", "400 (50%)", "200 (25%)", "800, by a matmul in bfloat16"),
    ]
    assert side_by_side(attrs.evolve(RESULT, bytes_moved=1e7, flops=None))[-1] == ("GB/s", "1,000", "500", "")


def add(x, row, times):
    return x + row


def test_bytes_are_those_of_the_arrays_taken_and_returned_and_flops_may_come_later():
    args = (torch.randn(8, 16), torch.randn(16).expand(8, 16))
    assert tunefork.tune(add, args, space=[{"times": 1}]).tensor_bytes == 4 * (128 + 16 + 128)
    assert tunefork.tune(lambda x, times: x.add_(1), args[:1], space=[{"times": 1}], store=False).tensor_bytes == 512
    again = tunefork.tune(add, args, space=[{"times": 1}], flops=128)
    assert (again.reused, again.flops, again.tensor_bytes) == (1, 128, 1088)
    assert "GB/s (estimate)" in command("show", tunefork.stored()[0].id).stdout


@pytest.mark.parametrize("flops", [0, -1, float("nan"), 10**400, "2e9"])
def test_flops_must_be_a_positive_number(flops):
    with pytest.raises(tunefork.UsageError, match="flops must be a positive number"):
        tunefork.tune(add, space=[{"times": 1}], flops=flops)


@pytest.mark.gpu
def test_on_a_gpu_the_ceilings_and_the_occupancy_are_measured():
    result = tunefork.tune("matmul", shape={"M": 2048, "N": 2048, "K": 2048}, max_trials=4)
    print(*side_by_side(result), sep="\n")
    assert 0 < result.flops / result.best.time_us / 1e6 < 1.5 * result.ceiling_tflop_s
    assert result.ceiling_gb_s > 0
    metrics = result.best.metrics
    assert (result.tensor_bytes, 0 < metrics["occupancy"] <= 1, metrics["waves"] > 0) == (6 * 2048**2, True, True)
