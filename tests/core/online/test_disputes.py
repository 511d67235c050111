"""Where a vote is tied, the user's default runs or the call raises, however the winner reaches the program."""

import contextlib
import json

import pytest
import torch
import triton
import triton.language as tl
from click.testing import CliRunner
from triton.runtime.interpreter import InterpretedFunction

import tunefork
from tunefork import Space, kit
from tunefork.cli._main import _group

LISTED = [{"block": 2}, {"block": 64}]
RIGHT = {"block": 2}


class LargeIsFast(kit.WrappedProvider):
    def open(self, problem, feed):
        bench = kit.WrappedBench(super().open(problem, feed))
        bench.sample = lambda config, count: [1000 / config["block"]] * count
        return bench


def tuned(function, configs=LISTED, **settings):
    """As after a restart."""
    return tunefork.autotune(configs, provider=LargeIsFast("cpu:isolate=false"), **settings)(function)


def row_mean(x, block):
    """It is right only if the block divides the row."""
    return torch.stack([part.mean(1) for part in x.split(block, 1)]).mean(0)


def is_right(function, rows=8):
    x = torch.randn(rows, 100)
    return torch.allclose(function(x), x.mean(1), atol=1e-4)


def pinned(folder):
    CliRunner().invoke(_group, ["export", "pin", "-o", f"{folder}/pins.json"], catch_exceptions=False)
    return folder / "pins.json"


@pytest.mark.parametrize("space", [Space(block=[2, 64]), LISTED, LISTED[::-1]], ids=["space", "list", "wrong first"])
def test_with_no_default_it_is_an_error_at_every_start_unless_checks_are_off(space):
    for _ in range(2):
        with pytest.raises(tunefork.TuneforkError, match="disagree on return, and no majority says which is right"):
            is_right(tuned(row_mean, space))
    (function := tuned(row_mean, space, check=False))(torch.randn(8, 100))
    assert function.best_config == {"block": 64}


@pytest.mark.parametrize("space", [Space(block=[2, 64]), LISTED[::-1]], ids=["space", "list"])
def test_so_it_is_if_the_default_does_not_work(space):
    with pytest.raises(tunefork.TuneforkError, match=r"disagree on return.*the default does not work"):
        is_right(tuned(row_mean, space, default={"block": -1}))


def leave_a_tie(by):
    """A search of a space that has no default. Time decides it, as in the first release, or it is refused."""
    function = tuned(row_mean, Space(block=[2, 64]))
    function.tuner.tie_keeps_default = by == "refusal"
    with contextlib.suppress(tunefork.TuneforkError):
        assert not is_right(function)


@pytest.mark.parametrize("by", ["refusal", "time"])
def test_its_fastest_is_no_guess_at_this_shape_or_nearby(by):
    leave_a_tie(by)
    assert all(is_right(tuned(row_mean, Space(block=[2, 64]), mode="frozen"), rows) for rows in (8, 16))


@pytest.mark.parametrize("by", ["refusal", "time"])
@pytest.mark.parametrize("mode", ["frozen", "background", "tune"])
def test_a_reference_ends_that_error(by, mode):
    leave_a_tie(by)
    assert is_right(tuned(row_mean, Space(block=[2, 64]), reference=lambda x: x.mean(1), mode=mode))
    tunefork.wait()


@pytest.mark.parametrize("tie_keeps_default", [True, False])
def test_a_tie_on_placeholder_data_does_not_outlast_it(tie_keeps_default):
    def largest(x, block):
        return x.argmax() if block == 2 else len(x) - 1 - x.flip(0).argmax()

    (earlier := tuned(largest, Space(block=[2, 64]))).tuner.tie_keeps_default = tie_keeps_default
    with pytest.raises(tunefork.TuneforkError) if tie_keeps_default else contextlib.nullcontext():
        earlier(torch.ones(50))
    assert tuned(largest, Space(block=[2, 64]))(x := torch.randn(50)) == x.argmax()


def test_in_the_background_that_error_reaches_the_program():
    tuned(row_mean, Space(block=[2, 64]), mode="background")(torch.randn(8, 100))
    with pytest.raises(tunefork.TuneforkError, match="disagree on return"):
        tunefork.wait()


def scaled_kernel(configs, **settings):
    def scale(X, Out, block: tl.constexpr):
        tl.store(Out, tl.load(X) * block)

    kernel = tuned(InterpretedFunction(scale), configs, key=[], **settings)
    kernel[(1,)](torch.tensor([3.0]), out := torch.zeros(1))
    return out.item()


@pytest.mark.parametrize(
    "configs", [Space(block=[2, 64]), LISTED, [triton.Config(each) for each in LISTED]], ids=["space", "dicts", "own"]
)
def test_a_kernel_follows_the_same_rule(configs):
    with pytest.raises(tunefork.TuneforkError, match=r"block=2.*; block=64.*\) disagree on Out"):
        scaled_kernel(configs)
    assert scaled_kernel(configs, default=RIGHT) == 6
    assert scaled_kernel(configs, check=False) == 192


def test_widening_does_not_undo_it():
    def scale(X, Out, Copy, BLOCK: tl.constexpr):
        tl.store(Out, tl.load(X) * BLOCK)
        tl.store(Copy, tl.load(X))

    class LargeBlockIsFast(kit.WrappedProvider):
        def open(self, problem, feed):
            bench = kit.WrappedBench(super().open(problem, feed))
            bench.sample = lambda config, count: [1000 / config["BLOCK"]] * count
            return bench

    configs = [triton.Config({"BLOCK": block}) for block in (16, 64)]
    settings = {"default": configs[0], "widen": True, "provider": LargeBlockIsFast("cpu:isolate=false")}
    kernel = tunefork.autotune(configs, key=[], **settings)(InterpretedFunction(scale))
    kernel[(1,)](torch.tensor([3.0]), out := torch.zeros(1), torch.zeros(1))
    assert out.item() == 48


@pytest.mark.parametrize("configs", [LISTED, LISTED[::-1], Space(block=[64, 2])])
def test_the_default_runs_in_every_mode_and_at_shapes_nearby(caplog, configs):
    for mode in ("tune", "tune", "frozen", "background"):
        assert is_right(tuned(row_mean, configs, default=RIGHT, mode=mode))
    assert is_right(tuned(row_mean, configs, default=RIGHT, mode="frozen"), rows=16)
    assert is_right(lambda x: torch.vmap(tuned(row_mean, configs, default=RIGHT))(x[None])[0], rows=24)
    assert "disagree on return, so it runs untuned, with block=2" in caplog.text
    assert "the fastest is used" not in caplog.text


def test_it_is_the_winner_that_a_pin_file_gets(tmp_path):
    assert is_right(tuned(row_mean, default=RIGHT))
    assert is_right(tuned(row_mean, default=RIGHT, store=pinned(tmp_path), mode="frozen", on_miss="error"))


@pytest.mark.parametrize("mode", ["frozen", "background", "tune"])
def test_a_default_that_is_corrected_afterwards_takes_over(mode):
    assert not is_right(tuned(row_mean, default={"block": 64}))
    assert [is_right(tuned(row_mean, default=RIGHT, mode=mode), rows) for rows in (16, 8)] == [True, True]
    tunefork.wait()


def leave_as_the_first_release(store, function, *args):
    """It let time decide, and wrote neither which outputs were tied nor where the winner has passed."""
    (earlier := tuned(function)).tuner.tie_keeps_default = False
    earlier(*args)
    (path,) = store.glob("*/*/*/*-*.json")
    record = json.loads(path.read_text())
    del record["result"]["tied"], record["depends"], record["confirmed"]
    path.write_text(json.dumps(record))
    assert earlier.best_config == {"block": 64}


@pytest.mark.parametrize("source", ["folder", "pins"])
def test_a_tie_that_the_first_release_gave_to_the_fastest_is_read_by_the_same_rule(store, tmp_path, source):
    def with_top(x, top, block):
        top.copy_(x.amax(1))
        return row_mean(x, block)

    def restarted(**settings):
        return lambda x: tuned(with_top, store=where, **settings)(x, torch.zeros(len(x)))

    leave_as_the_first_release(store, with_top, torch.randn(8, 100), torch.zeros(8))
    where = pinned(tmp_path) if source == "pins" else store
    assert [is_right(restarted(mode="frozen", default=RIGHT), rows) for rows in (8, 16)] == [True, True]
    with pytest.raises(tunefork.TuneforkError, match="disagree on return"):
        is_right(restarted())
    assert is_right(restarted(default=RIGHT))


def test_a_frozen_deployment_keeps_the_winner_that_the_first_release_found_beside_a_workspace(store):
    def double(x, out, scratch, block):
        scratch[:block] = x.sum() + torch.arange(1, block + 1) * block + block**2
        out.copy_(2 * x)

    leave_as_the_first_release(store, double, torch.randn(64), torch.zeros(64), torch.zeros(64))
    for settings in ({"mode": "frozen", "on_miss": "error"}, {}):
        (function := tuned(double, **settings))(torch.randn(64), torch.zeros(64), torch.zeros(64))
        assert function.best_config == {"block": 64}


def test_but_it_is_no_guess_at_another_shape(store):
    def statistics(x, mean, top, block):
        mean.copy_(row_mean(x, block))
        top.copy_(x.amax(1))

    leave_as_the_first_release(store, statistics, torch.randn(8, 100), torch.zeros(8), torch.zeros(8))
    function, mean = tuned(statistics, mode="frozen"), torch.zeros(16)
    assert is_right(lambda x: function(x, mean, torch.zeros(16)) or mean, rows=16)


@pytest.mark.parametrize("outputs", [None, ["mean", "top"]])
def test_an_argument_that_all_fill_alike_is_no_scratch_though_they_agree_on_another(outputs):
    def statistics(x, mean, top, block):
        mean.copy_(row_mean(x, block))
        top.copy_(x.amax(1))

    function, mean = tuned(statistics, outputs=outputs, default=RIGHT), torch.zeros(8)
    assert is_right(lambda x: function(x, mean, torch.zeros(8)) or mean)
    assert [(result.checked, result.tied) for result in function.results.values()] == [("vote", ("mean",))]


@pytest.mark.parametrize("outputs", [None, ["mean", "top"]])
def test_with_no_default_a_tie_on_such_an_argument_is_an_error_too(outputs):
    def statistics(x, mean, top, block):
        mean.copy_(row_mean(x, block))
        top.copy_(x.amax(1))

    args = torch.randn(8, 100), torch.zeros(8), torch.zeros(8)
    with pytest.raises(tunefork.TuneforkError, match="disagree on mean") as raised:
        tuned(statistics, Space(block=[2, 64]), outputs=outputs)(*args)
    assert ("name the real outputs=" in str(raised.value)) == (outputs is None)
    (function := tuned(statistics, Space(block=[2, 64]), outputs=["top"]))(*args)
    assert function.best_config == {"block": 64}


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=str)
def test_nor_does_it_become_scratch_by_holding_more_zeros(dtype):
    def rectified(x, out, top, block):
        out.copy_((20 * (x - 5 * row_mean(x, block)[:, None])).relu().clamp(max=127))
        top.copy_(x.amax(1))

    torch.manual_seed(0)
    (function := tuned(rectified, default=RIGHT))(
        torch.randn(64, 100), torch.zeros(64, 100, dtype=dtype), torch.zeros(64)
    )
    assert function.best_config == {"block": 2}


def test_a_config_that_needs_no_workspace_does_not_lose_a_tie_by_that():
    def split_mean(x, workspace, block):
        if block == 1:
            return x.mean(1)
        return workspace.copy_(torch.stack([part.mean(1) for part in x.tensor_split(block, 1)])).mean(0)

    configs = [{"block": 1}, {"block": 8}]
    with pytest.raises(tunefork.TuneforkError, match="disagree on return"):
        tuned(split_mean, configs)(torch.randn(8, 100), torch.zeros(8, 8))
    assert is_right(lambda x: tuned(split_mean, configs, default=configs[0])(x, torch.zeros(8, len(x))))


def test_a_config_that_evidence_has_barred_is_no_party_to_a_tie(caplog):
    def softmax(x, powers, block):
        powers.copy_((x - x.max() * (block == 64)).exp()).clamp_(max=1e30)
        return (weights := (x - x.max() * (block == 64)).exp()) / weights.sum()

    (function := tuned(softmax))(100 + torch.randn(50), torch.zeros(50))
    assert (function.best_config, caplog.text) == ({"block": 64}, "")


def test_one_of_which_they_fill_different_amounts_is_scratch(caplog):
    def double(x, out, scratch, block):
        scratch[:block] = x.sum() + torch.arange(1, block + 1) * block + block**2
        out.copy_(2 * x)

    (function := tuned(double))(torch.randn(64), torch.zeros(64), torch.zeros(64))
    assert (function.best_config, caplog.text) == ({"block": 64}, "")
    assert [(len(each.ranked), each.left_out) for each in function.results.values()] == [(2, ("scratch",))]


def doubled_by_tiles(x, out, block):
    """A block of 4 drops what is left over."""
    end = len(x) // 4 * 4 if block == 4 else len(x)
    out[:end] = 2 * x[:end]
    return len(x) // block


def test_what_a_reference_does_not_produce_is_no_tie():
    def reference(x, out):
        out.copy_(2 * x)

    function = tuned(doubled_by_tiles, [{"block": 4}, {"block": 64}], reference=reference)
    function(torch.randn(256), torch.zeros(256))
    assert function.best_config == {"block": 64}


def test_at_other_sizes_it_is_the_config_that_runs_that_is_checked():
    configs = [{"block": block} for block in (4, 16, 32, 64)]
    function = tuned(doubled_by_tiles, configs, default=configs[0], bucket="pow2")
    function(x := torch.randn(256), out := torch.zeros(256))
    assert out.equal(2 * x)
    with pytest.raises(tunefork.TuneforkError, match="the default does not work"):
        function(torch.randn(250), torch.zeros(250))


def test_an_export_leaves_out_a_kernel_whose_tie_was_decided_by_time(tmp_path, caplog):
    def exported(spelling, name):
        return CliRunner().invoke(_group, ["export", spelling, "-o", str(tmp_path / name)]).exit_code == 0

    leave_a_tie("time")
    tuned(row_mean, Space(block=[2, 64]))(torch.randn(8, 128))
    assert (exported("python", "configs.py"), exported("csv", "spaces/")) == (False, True)
    assert "row_mean is left out: its configs disagree on return" in caplog.text
    assert is_right(tuned(row_mean, default=RIGHT))
    assert exported("python", "configs.py")
