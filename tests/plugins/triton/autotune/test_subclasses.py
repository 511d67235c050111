"""What a library changes in Triton's autotuner keeps its meaning under tunefork."""

import itertools
import math
import threading

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction

import tunefork
from support.kernels.small_kernels import N, adder, blocks, grid, statuses, tensors
from tunefork import TuneforkError, kit

pytestmark = pytest.mark.usefixtures("device", "installed")


def make(kind, configs, **options):
    add = adder()
    return kind(add, add.arg_names, configs, ["n"], None, None, **options)


@pytest.mark.parametrize("allowed", [32, 64, 128])
def test_a_config_that_a_subclasses_bench_rules_out_is_never_launched(device, allowed):
    class Choosy(Autotuner):
        def _bench(self, *args, config, **meta):
            times = super()._bench(*args, config=config, **meta)
            return times if config.kwargs["BLOCK"] == allowed else [math.inf] * 3

    kernel, (x, y) = make(Choosy, blocks(32, 64, 128)), tensors(device)
    kernel[grid](x, y, N)
    assert (kernel.best_config.kwargs, y.tolist()) == ({"BLOCK": allowed}, [11] * N)


def test_a_subclass_prunes_on_the_autotuner_itself(device):
    class Pruning(Autotuner):
        def prune_configs(self, kwargs):
            self.kept = [each for each in self.configs if each.kwargs["BLOCK"] < self.nargs["n"] // 2]
            return self.kept

    kernel = make(Pruning, blocks(32, 64, 128))
    kernel[grid](*tensors(device), N)
    assert list(kernel.configs_timings) == kernel.kept == kernel.configs[:2]


def test_a_subclasses_timer_decides(device):
    class Timing(Autotuner):
        def do_bench(self, call, quantiles):
            call()
            return [abs(launched[-1] - 64) + 1.0] * 3

    launched = []
    kernel = make(Timing, blocks(32, 64, 128, pre_hook=lambda named: launched.append(named["BLOCK"])))
    x, y = tensors(device)
    kernel[grid](x, y, N)
    assert (kernel.best_config.kwargs, y.tolist()) == ({"BLOCK": 64}, [11] * N)


def test_hooks_that_are_set_after_construction_run(device):
    kernel, calls = make(Autotuner, blocks(32, 64)), []
    kernel.pre_hook = lambda named, reset_only=False: calls.append("reset" if reset_only else "pre")
    kernel.post_hook = lambda named, exception: calls.append("post")
    for config in kernel.configs:
        config.pre_hook = lambda named: named["Y"].fill_(5)
    x, y = tensors(device)
    kernel[grid](x, y, N)
    assert y.tolist() == [6] * N
    assert calls == ["pre", "post"] * (len(calls) // 2) + ["reset"] != ["reset"]


@pytest.mark.parametrize("through", ["closure", "meta"])
def test_a_grid_may_fill_an_argument_for_each_config(device, through):
    if (device, through) == ("cpu", "meta"):
        pytest.skip("the interpreter gives the grid function no torch tensors")

    @triton.autotune(blocks(16, 32, 64), ["n"])
    @triton.jit
    def add(X, Y, Starts, n, BLOCK: tl.constexpr):
        at = tl.load(Starts + tl.program_id(0)) + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(Y + at) + tl.load(X + at))

    def filling(meta):
        (starts if through == "closure" else meta["Starts"]).copy_(torch.arange(16) * meta["BLOCK"])
        return grid(meta)

    (x, y), starts = tensors(device), torch.zeros(16, dtype=torch.int32, device=device)
    add[filling](x, y, starts, N)
    assert y.tolist() == [11] * N
    assert all(times[0] < math.inf for times in add.configs_timings.values())


@pytest.mark.parametrize("filler", ["grid", "hook"])
@pytest.mark.parametrize("sizes", [(16, 32, 64), (16, 32, 16)], ids=["no majority", "a majority"])
@pytest.mark.parametrize("earlier", [0, 32], ids=["blank", "filled before"])
def test_a_table_that_is_filled_for_each_config_is_no_output(device, filler, sizes, earlier):
    def fill(named):
        named["Starts"].copy_(torch.arange(16) * named["BLOCK"])

    def filling(meta):
        fill({**meta, "Starts": starts})
        return grid(meta)

    hook = fill if filler == "hook" else None
    ways = [*((size, 0, 2**index) for index, size in enumerate(sizes)), (128, 1, 4)]
    configs = [triton.Config({"BLOCK": size, "BUG": bug}, warps, pre_hook=hook) for size, bug, warps in ways]

    @tunefork.autotune(configs, ["n"])
    @triton.jit
    def add(X, Y, Starts, n, BLOCK: tl.constexpr, BUG: tl.constexpr):
        at = tl.load(Starts + tl.program_id(0)) + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(Y + at) + tl.load(X + at) + BUG)

    (x, y), starts = tensors(device), earlier * torch.arange(16, dtype=torch.int32, device=device)
    add[grid if hook else filling](x, y, starts, N)
    (result,) = add.results.values()
    assert [trial.config["BLOCK"] for trial in result.trials if trial.status == "wrong"] == [128]
    assert (y.tolist(), result.left_out, result.tied) == ([11] * N, ("Starts",), ())


def test_an_output_that_a_hook_fills_and_one_config_leaves_so_is_voted_on(device):
    @tunefork.autotune(blocks(32, 64, 128, pre_hook=lambda named: named["Y"].fill_(5)), ["n"])
    @triton.jit
    def add(X, Y, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(Y + at) + tl.load(X + at), at < n * (BLOCK > 32))

    add[grid](*tensors(device), N)
    assert statuses(add) == ["wrong", "ok", "ok"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_so_is_one_that_held_the_answer_and_that_only_the_faulty_configs_hook_clears(device, dtype):
    clearing = triton.Config({"BLOCK": 128}, pre_hook=lambda named: named["Y"].zero_())

    @tunefork.autotune([*blocks(32, 64), clearing], ["n"])
    @triton.jit
    def scale(X, Y, Z, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, 64 * tl.load(X + at), at < n * (BLOCK < 128))
        tl.store(Z + at, tl.load(X + at))

    x = torch.randn(N, device=device)
    y = torch.cat([64 * x, x[:8] + 9]).to(dtype)
    scale[grid](x, y, torch.zeros_like(x), N)
    assert (statuses(scale), y[:N].equal((64 * x).to(dtype))) == (["ok", "ok", "wrong"], True)


@pytest.mark.parametrize(("values", "fill"), [([0, 1, 2, 3], 0), ([-math.inf] * 4, 0), ([0] * 4, 1)], ids=str)
def test_a_config_whose_hook_alone_destroys_an_input_is_wrong(device, values, fill):
    clearing = triton.Config({"BLOCK": 128}, pre_hook=lambda named: named["Unused"].fill_(fill))

    @tunefork.autotune([*blocks(32, 64), clearing], ["n"])
    @triton.jit
    def add(X, Y, Unused, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, tl.load(Y + at) + tl.load(X + at))

    add[grid](*tensors(device), unused := torch.tensor(values, dtype=torch.float32, device=device), N)
    assert (statuses(add), unused.tolist()) == (["ok", "ok", "wrong"], values)


def tabled_doubler():
    @tunefork.autotune(blocks(16, 32, 64, 128), ["n"])
    @triton.jit
    def double(X, Y, Starts, n, BLOCK: tl.constexpr):
        at = tl.load(Starts + tl.program_id(0)).to(tl.int32) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, 2 * tl.load(X + at) + (BLOCK == 128))

    return double


@pytest.mark.parametrize("refills", [True, False], ids=["when the block changes", "once"])
def test_a_grid_may_remember_that_it_has_filled_its_table(device, refills):
    def filling(meta):
        if not filled or (refills and filled[-1] != meta["BLOCK"]):
            filled.append(meta["BLOCK"])
            starts.copy_(torch.arange(16) % (N // meta["BLOCK"] if refills else 16))
        return grid(meta)

    x, filled, double = torch.randn(N, device=device), [], tabled_doubler()
    y, starts = torch.zeros_like(x), torch.zeros(16, dtype=torch.int32, device=device)
    double[filling](x, y, starts, N)
    assert (statuses(double), y.equal(2 * x)) == (["ok", "ok", "ok", "wrong"], True)


@pytest.mark.parametrize("value", [lambda: 0, itertools.count(16).__next__], ids=["the same", "another each time"])
def test_tune_puts_back_a_table_that_the_grid_fills_for_only_some_configs(device, value):
    def filling(meta):
        if meta["BLOCK"] > 16:
            starts[N // meta["BLOCK"] :] = value()
        return grid(meta)

    x, starts = torch.randn(N, device=device), torch.arange(16, device=device)
    space = tunefork.Space(BLOCK=[16, 32, 64])
    result = tunefork.tune(tabled_doubler().fn, (x, torch.zeros_like(x), starts, N), space=space, grid=filling)
    assert (result.ranked[0].status, starts.tolist()) == ("ok", [*range(16)])


def test_a_grid_may_return_an_element_of_its_table_and_finds_the_tables_neighbours_as_they_were(device):
    def filling(meta):
        seen.update(x.tolist())
        starts[:16], starts[16] = torch.arange(16), N // meta["BLOCK"]
        return (starts.view(torch.int32)[17].copy_(starts[16]),)

    seen, flat, double = set(), torch.ones(N + 18, device=device), tabled_doubler()
    x, starts, y = flat[:N], flat[N:], torch.zeros(N, device=device)
    double[filling](x, y, starts, N)
    assert (statuses(double), y.tolist(), seen) == (["ok", "ok", "ok", "wrong"], [2] * N, {1})


def test_a_grid_that_clears_an_outputs_padding_hides_no_skipped_store(device):
    @tunefork.autotune(blocks(16, 32, 128), ["n"])
    @triton.jit
    def double(X, Y, Z, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(Y + at, 2 * tl.load(X + at), at < n * (BLOCK < 128))
        tl.store(Z + at, tl.load(X + at))

    def clearing(meta):
        y[N:].zero_()
        return grid(meta)

    x = torch.randn(N, device=device)
    y = (answer := torch.cat([2 * x, x.new_zeros(8)])).clone()
    double[clearing](x, y, torch.zeros_like(x), N)
    assert (statuses(double), y.equal(answer)) == (["ok", "ok", "wrong"], True)


def test_a_grid_may_fill_arguments_that_are_parts_of_one_tensor(device):
    @tunefork.autotune([*blocks(16, 32), triton.Config({"BLOCK": 16}, num_warps=2)], ["n"])
    @triton.jit
    def add(X, Y, Starts, Ends, Size, n, BLOCK: tl.constexpr):
        at = tl.load(Starts + tl.program_id(0)) + tl.arange(0, BLOCK)
        mask = (at < tl.load(Ends + tl.program_id(0))) & (at < tl.load(Size))
        tl.store(Y + at, tl.load(Y + at) + tl.load(X + at), mask)

    def filling(meta):
        table.copy_(meta["BLOCK"] * torch.stack([torch.arange(17), torch.arange(1, 18)]))
        return grid(meta)

    (x, y), table = tensors(device), torch.zeros(2, 17, dtype=torch.int32, device=device)
    filling({"BLOCK": 32, "n": N})
    add[filling](x, y, table[0], table[1], table[1, 16:].expand(4), N)
    (result,) = add.results.values()
    assert (statuses(add), result.checked, y.tolist()) == (["ok"] * 3, "vote", [11] * N)


def test_the_post_hook_gets_tritons_own_exception(device):
    if device == "cpu":
        pytest.skip("the interpreter compiles nothing")
    errors = []
    configs = [*blocks(64), *blocks(128, num_warps=128)]
    kernel = make(Autotuner, configs, post_hook=lambda named, exception: errors.append(type(exception)))
    kernel[grid](*tensors(device), N)
    assert set(errors) == {type(None), triton.OutOfResources}


def test_a_configs_hook_finds_the_arguments_on_the_autotuner_and_may_change_its_config(device):
    def hook(named):
        config.kwargs["BUG"] = kernel.nargs["n"]

    config = triton.Config({"BLOCK": 64, "BUG": 0}, pre_hook=hook)
    kernel, (x, y) = make(Autotuner, [config]), tensors(device)
    kernel[grid](x, y, N)
    assert y.tolist() == [11 + N] * N


def test_of_what_a_grid_writes_only_the_winners_stays(device):
    def filling(meta):
        x[: N // meta["BLOCK"]] = 2
        return grid(meta)

    kernel, x = make(Autotuner, blocks(16, 32, 256)), torch.zeros(100_000, device=device)
    kernel[filling](x, torch.zeros(N, device=device), N)
    assert x.sum() == 2 * N // kernel.best_config.kwargs["BLOCK"]


def test_another_threads_write_is_not_taken_for_the_grids(device):
    def waiting(meta):
        if not asked.is_set():
            asked.set()
            other.join()
        return grid(meta)

    (x, y), asked = tensors(device), threading.Event()
    (other := threading.Thread(target=lambda: asked.wait() and x.fill_(5))).start()
    make(Autotuner, blocks(64, 128))[waiting](x, y, N)
    assert y.tolist() == [15] * N


def test_a_strided_argument_of_one_element_is_tuned_like_any(device, caplog):
    kernel, y = make(Autotuner, blocks(64, 128)), torch.zeros(1, device=device)
    kernel[lambda meta: (1,)](torch.ones(1, 8, device=device)[:, -1], y, 1)
    assert (y.item(), caplog.text) == (1, "")


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_after_a_broken_off_search_a_subclass_does_not_get_another_shapes_winner(monkeypatch):
    class Failing(kit.WrappedProvider):
        def open(self, problem, feed):
            if problem.arguments["n"] == 72 and problem.purpose != "tune":
                raise TuneforkError("no memory")
            bench = kit.WrappedBench(super().open(problem, feed))
            bench.sample = lambda config, count: [100 / config["width"]] * count
            if problem.arguments["n"] == 72:
                bench.end_search = lambda: 1 / 0
            return bench

    class Subclass(Autotuner):
        def _bench(self, *args, config, **meta):
            return super()._bench(*args, config=config, **meta)

    def double(X, Out, n, width: tl.constexpr):
        for tile in range(128 // width):
            at = tile * width + tl.arange(0, width)
            tl.store(Out + at, 2 * tl.load(X + at, at < n), at < n // width * width)

    monkeypatch.setattr("tunefork._run.plan.pick_provider", lambda device: ("failing", Failing("cpu:isolate=false")))
    function, configs = InterpretedFunction(double), [triton.Config({"width": width}) for width in (4, 8, 64)]
    kernel = Subclass(function, function.arg_names, configs, ["n"], None, None)
    for n in (128, 72):
        kernel[(1,)](x := torch.randn(n), out := torch.zeros(n), n)
        assert out.equal(2 * x)
