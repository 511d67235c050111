"""Gluon kernels, with layouts among their tunables. All but the tests marked gpu compile for sm_90 with no card."""

import pytest
import torch
import triton

import tunefork
from support.card.compiling import compiler
from tunefork.kit import Failure

if not triton.__version__.startswith("3.6."):
    pytest.skip("Gluon is experimental, and these kernels are written for Triton 3.6's", allow_module_level=True)

from support.kernels.gluon_kernels import LAYOUTS, TILES, descriptor, flat, flat_grid, layout, tiled, tiled_grid

N = 100_003


def test_each_layout_compiles_to_its_own_binary_in_a_worker_with_no_torch(capfd):
    with compiler(flat, (torch.ones(N), torch.ones(N), N)) as compile_config:
        assert len({compile_config(**config).digest for config in LAYOUTS}) == 3
        with pytest.raises(Failure) as caught:
            compile_config(BLOCK=1024, LAYOUT=layout(1, 8), num_warps=4)
        assert caught.value.status == "compile_error"
        assert "Layout has 8 warps" in capfd.readouterr().err
        assert "torch" not in compile_config.worker.call("modules", timeout_s=10)


def test_a_kernel_that_takes_descriptors_compiles_with_its_tile_in_shared_memory():
    with compiler(tiled, [descriptor(torch.ones(128, 64), rows=64) for _ in range(2)]) as compile_config:
        assert compile_config(**TILES[-1].kwargs).metrics["shared"] >= 64 * 64 * 4


@pytest.mark.gpu
def test_layouts_are_tuned_and_each_fault_costs_one_trial():
    x, y = torch.randn(N, device="cuda"), torch.zeros(N, device="cuda")
    good = {"BLOCK": 1024, "LAYOUT": layout(4, 4), "num_warps": 4}
    wrong, unfit = {**good, "SHIFT": 2}, {**good, "num_warps": 8}
    space = [wrong, unfit, *LAYOUTS]
    result = tunefork.tune(flat, (x, y, N), space=space, grid=flat_grid, reference=lambda X, Y, n: Y.copy_(2 * X + 1))
    statuses = {trial.config: trial.status for trial in result.trials}
    assert [statuses[tunefork.Config(config)] for config in space] == ["wrong", "compile_error", "ok", "ok", "ok"]
    flat[flat_grid](x, y, N, **result.best.config)
    torch.testing.assert_close(y, 2 * x + 1)


@pytest.mark.gpu
def test_autotune_launches_a_layout_on_its_quick_path_and_from_the_store():
    for reused in (0, 3):
        kernel = tunefork.autotune(LAYOUTS, key=["n"])(flat)
        for _ in range(3):
            x, y = torch.randn(N, device="cuda"), torch.zeros(N, device="cuda")
            kernel[flat_grid](x, y, N)
            torch.testing.assert_close(y, 2 * x + 1)
        assert [result.reused for result in kernel.results.values()] == [reused]


@pytest.mark.gpu
def test_a_hook_fits_the_descriptors_to_each_config_of_a_tma_kernel():
    kernel = tunefork.autotune(TILES, key=[])(tiled)
    for rows in (1000, 1000, 72):
        x, y = torch.randn(rows, 64, device="cuda"), torch.zeros(rows, 64, device="cuda")
        kernel[tiled_grid](descriptor(x), descriptor(y))
        torch.testing.assert_close(y, 2 * x + 1)
    (result,) = kernel.results.values()
    assert ([trial.status for trial in result.trials], result.checked) == (["ok"] * 3, "vote")
