"""Mode `background` and `compile_ahead`, for kernels."""

import functools
import gc

import pytest
import torch
import triton

import tunefork
from support.kernels.small_kernels import N, adder, blocks, grid, statuses, tensors
from support.processes import wait_until
from tunefork import kit
from tunefork_triton.closures import frozen, is_closed


@pytest.fixture(autouse=True)
def nothing_left():
    yield
    tunefork.wait()


def test_compiles_overlap_every_launch_is_real_and_no_binary_gets_anothers_name(run_scripted):
    run_scripted("ahead")


def test_every_call_adds_once_while_its_key_is_tuned_and_only_the_first_is_reset(device):
    kernel = tunefork.autotune(blocks(64, 128, 256), ["n"], reset_to_zero=["Y"], mode="background")(adder())
    (x, y), calls, size = tensors(device), [], [N]

    def call():
        calls.append(kernel[lambda meta: (triton.cdiv(size[0], meta["BLOCK"]),)](x, y, N))
        return kernel.results

    assert not call()
    assert wait_until(call, 300)
    assert (set(y.tolist()), statuses(kernel), kernel.best_config) == ({len(calls)}, ["ok"] * 3, *kernel.cache.values())


@pytest.mark.parametrize("held_in", ["a variable", "a list"])
def test_a_search_has_the_grid_of_its_own_call(device, held_in):
    kernel = tunefork.autotune(blocks(32, 64, 128), ["n"], mode="background")(adder())
    (x, y), size, sizes = tensors(device), N, [N]
    grids = {"a variable": lambda meta: (size // meta["BLOCK"],), "a list": lambda meta: (sizes[0] // meta["BLOCK"],)}
    kernel[grids[held_in]](x, y, N)
    size = sizes[0] = 96
    tunefork.wait()
    assert (statuses(kernel), set(y.tolist())) == (["ok"] * 3, {11})


def test_a_search_is_dropped_if_a_heuristic_would_now_give_another_value(device):
    bug = [0]
    kernel = triton.heuristics({"BUG": lambda named: bug[0]})(adder())
    kernel = tunefork.autotune(blocks(64, 128), ["n"], mode="background")(kernel)
    kernel[grid](*tensors(device), N)
    bug[0] = 1
    tunefork.wait()
    assert (kernel.results, tunefork.stored()) == ({}, [])


def test_a_hook_that_reaches_the_programs_memory_never_runs_later(device, caplog):
    (x, y), workspace = tensors(device), torch.ones(4, device=device)
    kernel = tunefork.autotune(blocks(64, 128, pre_hook=lambda named: workspace.zero_()), ["n"], mode="background")
    (kernel := kernel(adder()))[grid](x, y, N)
    assert (len(kernel.results), kit.slices.is_busy, "its pre_hook uses more" in caplog.text) == (1, False, True)


def test_only_a_function_that_reaches_nothing_of_the_programs_counts_as_closed():
    names, tensor, log, count = ["Y"], torch.ones(1), [], 0

    def counting(named):
        nonlocal count
        count += 1

    closed = [lambda named: [named[name].zero_() for name in names], functools.partial(grid), lambda x: torch.relu(x)]
    assert all(map(frozen, closed))
    reaching = [lambda named: tensor, tensor.zero_, log.append, lambda _: log, counting, lambda _, own=tensor: 0]
    reaching += [functools.partial(grid, tensor), lambda _: torch.distributed.barrier(), lambda _: tunefork.wait()]
    assert not any(map(frozen, reaching))


def test_a_hook_may_keep_copies_on_its_autotuner_as_flas_do_but_reach_no_tensor_through_it():
    owner = triton.autotune(blocks(32, 64), [], restore_value=["Y"])(adder())
    owner.workspace = torch.ones(1)

    def keep(named, reset_only=False):
        owner.restore_copies = {name: named[name].clone() for name in owner.restore_value}

    assert (is_closed(keep, owner), is_closed(lambda named: owner.workspace.zero_(), owner)) == (True, False)


def test_a_first_step_in_compile_ahead_is_real_and_the_next_tunes_without_resetting(device):
    kernel = tunefork.autotune(blocks(64, 128), ["n"], reset_to_zero=["Y"])(adder())
    x, y = tensors(device)
    with tunefork.compile_ahead():
        for _ in range(2):
            kernel[grid](x, y, N)
    assert (set(y.tolist()), kernel.results, tunefork.stored()) == ({2}, {}, [])
    kernel[grid](x, y, N)
    assert (set(y.tolist()), statuses(kernel)) == ({3}, ["ok"] * 2)


@pytest.mark.gpu
def test_no_slice_and_no_takeover_falls_into_a_capture():
    kernel = tunefork.autotune(blocks(32, 64, 128, 256), ["n"], mode="background")(adder())
    x, y = tensors("cuda")
    kernel[grid](x, y, N)
    calls = 1
    while not kernel.results:
        graph, before = torch.cuda.CUDAGraph(), dict(kernel.cache)
        with torch.cuda.graph(graph):
            assert wait_until(lambda: kit.slices.wanted)
            kernel[grid](x, y, N)
            with pytest.raises(tunefork.UsageError, match="during graph capture"):
                tunefork.wait()
        assert kernel.cache == before
        graph.replay()
        kernel[grid](x, y, N)
        calls += 2
    assert (set(y.tolist()), statuses(kernel)) == ({10 + calls}, ["ok"] * 4)


@pytest.mark.gpu
def test_copies_stay_out_of_the_memory_pool_of_a_compiled_graph():
    kernel = tunefork.autotune(blocks(32, 64), ["n"], mode="background")(adder())

    @torch.library.custom_op("tunefork_tests::doubled", mutates_args=())
    def doubled(x: torch.Tensor) -> torch.Tensor:
        kernel[grid](x, y := x.clone(), N)
        return y

    doubled.register_fake(torch.empty_like)
    compiled = torch.compile(lambda x: doubled(x + 1), mode="reduce-overhead")
    assert [set(compiled(torch.ones(N, device="cuda")).tolist()) for _ in range(4)] == [{4}] * 4


@pytest.mark.gpu
def test_copies_that_wait_in_host_memory_come_back_as_they_were(monkeypatch):
    monkeypatch.setattr("tunefork_kit.arguments.snapshot.DEVICE_SHARE", 0)
    kernel = tunefork.autotune(blocks(32, 64), ["n"], mode="background")(adder())
    whole = torch.arange(2 * N + 1.0, device="cuda")
    gc.collect()  # Earlier tests' tensors must not be freed meanwhile.
    before = torch.cuda.memory_allocated()
    kernel[grid](whole[1 : N + 1], whole[N + 1 :], N)
    assert torch.cuda.memory_allocated() == before
    tunefork.wait()
    assert [(result.checked, len(result.ranked)) for result in kernel.results.values()] == [("vote", 2)]
