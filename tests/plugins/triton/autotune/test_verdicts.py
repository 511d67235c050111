"""What an autotuned kernel may launch, and what its results may claim."""

import copy

import pytest
import torch
import triton
import triton.language as tl

import tunefork
from support.kernels.small_kernels import N, adder, blocks, grid, tensors


def row_sum():
    """Right only where one block holds the row."""

    @triton.jit
    def total(X, Out, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.atomic_add(Out + 0 * at, tl.load(X + at, at < n, 0.0))

    return total


def summed(kernel, n, device):
    out = torch.zeros(1, device=device)
    kernel[(1,)](torch.ones(2048, device=device), out, n)
    return int(out)


def reference(X, Out, n):
    return X[:n].sum(0, keepdim=True)


@pytest.mark.parametrize("mode", ["tune", "frozen", "record"])
def test_with_a_reference_no_size_under_a_key_meets_an_unchecked_config(device, mode):
    kernel = tunefork.autotune(blocks(64, 256, 2048), [], reference=reference, mode=mode)(row_sum())
    lengths = [48, 48, 208, 48, 2000, 208, 2000]
    assert [summed(kernel, n, device) for n in lengths] == lengths


def test_a_copy_of_a_kernel_checks_its_sizes_for_itself(device):
    kernel = tunefork.autotune(blocks(64, 256), [], reference=reference, mode="frozen")(row_sum())
    assert summed(kernel, 48, device) == 48
    assert summed(copy.copy(kernel), 208, device) == 208


def test_a_winner_that_holds_a_dtype_still_runs_after_the_list_is_edited(device):
    @triton.jit
    def total(X, Out, n, BLOCK: tl.constexpr, ACC: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.atomic_add(Out + 0 * at, tl.load(X + at, at < n, 0.0).to(ACC))

    configs = [triton.Config({"BLOCK": each, "ACC": tl.float32}) for each in (64, 128, 256)]
    assert summed(tunefork.autotune(configs, ["n"])(total), 48, device) == 48
    assert summed(tunefork.autotune(configs[:2], ["n"], mode="frozen")(total), 48, device) == 48


def test_an_empty_grid_settles_and_stores_nothing(device, tmp_path):
    kernel = tunefork.autotune(blocks(64, 128), [], store=tmp_path / "winners")(adder())
    x, y = tensors(device)
    for _ in range(2):
        kernel[lambda meta: (0,)](x, y, N)
    assert (kernel.cache, list(tmp_path.rglob("*-*.json"))) == ({}, [])
    kernel[grid](x, y, N)
    assert y.tolist() == [11] * N
    assert [result.checked for result in kernel.results.values()] == ["vote"]


@pytest.mark.parametrize("mode", ["tune", "frozen"])
def test_a_config_whose_own_grid_is_empty_is_wrong_and_an_empty_batch_is_not(device, mode):
    @triton.jit
    def double(X, Y, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, 2 * tl.load(X + at))

    def doubled(n):
        x, y = torch.arange(1.0, n + 1, device=device), torch.zeros(n, device=device)
        kernel[lambda meta: (n // meta["BLOCK"],)](x, y, n)
        return torch.equal(y, 2 * x)

    kernel = tunefork.autotune(blocks(256, 16), [], reference=lambda X, Y, n: 2 * X, mode=mode)(double)
    assert [doubled(n) for n in (0, 0, 512, 32, 32, 0)] == [True] * 6
    with pytest.raises(tunefork.TuningError):
        doubled(8)


def test_a_widened_winner_claims_no_more_than_the_vote_that_it_was_held_to(device):
    kernel = tunefork.autotune(blocks(64, 128), ["n"], widen=True, max_trials=4)(adder())
    kernel[grid](*tensors(device), N)
    (result,) = kernel.results.values()
    assert (result.space_size > 2, result.checked) == (True, "vote")


def test_a_changed_heuristic_or_timer_is_another_search(device):
    def reused(bug, timer):
        inner = triton.heuristics({"BUG": bug})(adder())
        kernel = tunefork.autotune(blocks(64, 128), ["n"], do_bench=timer, timer="user")(inner)
        kernel[grid](*tensors(device), N)
        return next(iter(kernel.results.values())).reused

    rules, timers = (
        [lambda named: 0, lambda named: 1],
        [lambda call, quantiles: [1] * 3, lambda call, quantiles: [2] * 3],
    )
    assert [reused(rules[a], timers[b]) for a, b in ((0, 0), (0, 0), (1, 0), (0, 1), (0, 0))] == [0, 2, 0, 0, 2]


@pytest.mark.gpu
def test_a_capture_and_a_compiled_graph_take_only_sizes_that_were_checked():
    kernel = tunefork.autotune(blocks(64, 256), [], reference=reference)(row_sum())
    x, out = torch.ones(2048, device="cuda"), torch.zeros(1, device="cuda")

    def launch(n):
        kernel[(1,)](x, out, n)

    launch(208)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch(208)
        with pytest.raises(tunefork.UsageError, match="during graph capture"):
            launch(48)
    out.zero_()
    graph.replay()
    assert out == 208
    out.zero_()
    torch.compile(launch, backend="eager", fullgraph=True)(208)
    assert out == 208
    with pytest.raises(Exception, match="first call it once outside"):
        torch.compile(launch, backend="eager", fullgraph=True)(48)


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["events", "graph"])
def test_work_on_any_stream_is_timed(timer):
    def fill(y, stream):
        streams = {
            "current": torch.cuda.current_stream,
            "default": torch.cuda.default_stream,
            "side": torch.cuda.Stream,
        }
        with torch.cuda.stream(streams[stream]()):
            y.fill_(1)

    y = torch.zeros(1 << 27, device="cuda")
    result = tunefork.tune(fill, (y,), space={"stream": ["current", "default", "side"]}, timer=timer)
    # Half a GiB cannot be written faster by any card, so this is a test of what is counted, and not of speed.
    assert [trial.time_us > 30 for trial in result.trials] == [True] * 3, [each.time_us for each in result.trials]


@pytest.mark.parametrize("mode", ["tune", "frozen"])
def test_an_empty_placeholder_does_not_make_a_call_with_a_grid_idle(device, mode):
    @triton.jit
    def total(X, Unused, Out, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.atomic_add(Out + 0 * at, tl.load(X + at, at < n, 0.0))

    def summed_by(programs):
        out = torch.zeros(1, device=device)
        kernel[(programs,)](x, torch.empty(0, device=device), out, 200)
        return int(out)

    def right(X, Unused, Out, n):
        if programs:
            Out += X[:n].sum()

    x, sums = torch.ones(256, device=device), []
    kernel = tunefork.autotune(blocks(64, 256), [], reference=right, mode=mode)(total)
    for programs in (0, 0, 1, 0, 1):
        sums.append(summed_by(programs))
    assert sums == [0, 0, 200, 0, 200]
