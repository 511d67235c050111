"""A config that the program's real data proves wrong stops running, wherever it had won. All clocks are scripted."""

import secrets
import time

import attrs
import pytest
import torch
import triton
import triton.language as tl
from click.testing import CliRunner
from triton.runtime.interpreter import InterpretedFunction

import tunefork
from support.card import real_times
from tunefork import kit
from tunefork._online.monitoring.evidence import NEEDED
from tunefork._online.monitoring.monitor import MAX_GAP_S
from tunefork._online.retuning.records import SearchAgain
from tunefork._store.folders import KeyFolder
from tunefork._system import locks
from tunefork._system.slices import SLICE_S
from tunefork.cli._main import _group

DUMMY, REAL = 1, 1000
X = torch.arange(1.0, 1025)
RIGHT = X[:REAL].sum()


def reference(x, n, length):
    return x[: int(length)].sum()


CHECKS = pytest.mark.parametrize("check", [{}, {"reference": reference}], ids=["vote", "reference"])


@pytest.fixture
def world(monkeypatch):
    yield real_times.World().plug_in(monkeypatch, "cpu:isolate=false")
    tunefork.wait()


def tuned(is_wrong, splits=(1, 4, 16), mode="background", **settings):
    def total(x, n, length, splits):
        return reference(x, n, length) * (2 if is_wrong(splits, n, int(length)) else 1)

    configs = [{"splits": each} for each in splits]
    return tunefork.autotune(configs, key=["n"], bucket="pow2", mode=mode, **settings)(total)


def one_is_wrong(splits, n, length):
    return splits == 1 and length > 500


def answers(function, length=REAL, sizes=(1024, 1000, 1000)):
    """The sizes share a bucket. Each call finds the background idle."""
    found = []
    for n in sizes:
        found.append(function(X, n, torch.tensor(length)))
        tunefork.wait()
    return found


def meet(world, function, length=REAL, n=1024):
    """Call with other data until the winner has been searched again."""
    for _ in range(NEEDED["slower"] + 1):
        world.now, world.sampled_us = world.now + MAX_GAP_S, 1e6
        answers(function, length, [n])


def after_real_data(world, function):
    answers(function, DUMMY)
    meet(world, function)
    return answers(function)


def test_it_gives_way_even_to_one_that_failed_on_the_first_data(world):
    function = tuned(lambda splits, n, length: (splits < 16) == (length > DUMMY), reference=reference)
    assert after_real_data(world, function) == [RIGHT] * 3


@pytest.mark.parametrize("settings", [{}, {"default": {"splits": 1}, "splits": (4, 16)}])
def test_if_no_config_is_right_the_next_call_raises(world, caplog, settings):
    with pytest.raises(tunefork.TuningError, match="3 wrong"):
        after_real_data(world, tuned(lambda splits, n, length: length > DUMMY, reference=reference, **settings))
    assert "has proved wrong" in caplog.text


@CHECKS
def test_an_earlier_winner_that_other_sizes_still_run_is_dropped_too(world, caplog, check):
    answers(function := tuned(one_is_wrong, **check), DUMMY)
    meet(world, function, 30)
    assert [each.result.best.config for each in tunefork.stored()] == [{"splits": 4}]
    meet(world, function)
    assert answers(function) == [RIGHT] * 3
    assert "ran with splits=1 until now" in caplog.text


def test_what_it_passed_on_the_first_data_no_longer_counts(world):
    def is_wrong(splits, n, length):
        return one_is_wrong(splits, n, length) or (splits == 16 and n == 1000)

    assert after_real_data(world, tuned(is_wrong, reference=reference, store=False)) == [RIGHT] * 3


@CHECKS
def test_its_record_is_amended_though_the_search_is_broken_off(world, monkeypatch, check):
    answers(function := tuned(one_is_wrong, **check), DUMMY)

    def end_search(bench):
        if world.searches[-1] > 1 and len(world.searches) not in broken:
            broken.append(len(world.searches))
            raise RuntimeError("the provider has a fault")
        bench.inner.end_search()

    with monkeypatch.context() as patch:
        broken = []
        patch.setattr(kit.WrappedBench, "end_search", end_search)
        meet(world, function)
    assert len(broken) == 1
    assert answers(function) == answers(tuned(one_is_wrong, **check)) == [RIGHT] * 3


def test_with_no_store_a_transformed_call_gets_the_new_winner(world):
    def total(x, n, length, splits):
        return x.sum() * (2 if one_is_wrong(splits, n, length) else 1)

    configs = [{"splits": each} for each in (1, 4, 16)]
    function = tunefork.autotune(configs, key=["n"], bucket="pow2", mode="background", store=False)(total)
    answers(function, DUMMY)
    meet(world, function)
    assert torch.vmap(function, (0, None, None))(X[None], 1000, torch.tensor(REAL))[0] == X.sum()


class Costs(kit.WrappedProvider):
    """Each config's time is the length, times what `cost` gives for it."""

    def open(self, problem, feed):
        bench, length = kit.WrappedBench(super().open(problem, feed)), int(problem.arguments["length"])
        bench.problem, bench.sample = problem, lambda config, count: [length * cost(config)] * count
        return bench

    def stopwatch(self, device):
        return AlwaysSlow()


class AlwaysSlow(kit.Stopwatch):
    def start(self):
        pass

    def stop(self):
        pass

    def read_us(self):
        return 1e9, 1e9


def cost(config):
    if "implementation" in config:
        return len(config["implementation"])
    options = 1 + abs(config["num_warps"] - 4) + abs(config["num_stages"] - 3)
    return options * (1 if config["BLOCK"] == 16 else 2 + 1000 / config["BLOCK"])


def hasty(x, n, length):
    return reference(x, n, length) * (2 if length > DUMMY else 1)


def aligned(x, n, length):
    return reference(x, n, length) * (2 if n % 16 else 1)


def chosen(mode):
    ways = {"a": hasty, "bb": hasty, "ali": aligned, "safest": reference}
    groups, provider = [(2, ["a", "bb"]), (1, ["ali", "safest"])], Costs("cpu:isolate=false")
    return tunefork.choose(ways, groups=groups, reference=reference, mode=mode, key=[], provider=provider)


def test_choose_goes_on_to_a_lower_group_at_any_size_and_after_a_restart(world):
    answers(function := chosen("background"), DUMMY, [1024])
    meet(world, function)
    for each in (function, chosen("tune")):
        answers(each, DUMMY)
        assert answers(each) == [RIGHT] * 3
    world.searches.clear()
    assert (answers(chosen("tune"), REAL, [1000]), world.searches) == ([RIGHT], [])


def small_tile_is_wrong(x, n, length, out, BLOCK: tl.constexpr):
    last = tl.load(x + tl.load(length) - 1)
    tl.store(out, last * (last + 1) / 2 * (2 if BLOCK == 16 and last > 1 else 1))


def large_tile_is_wrong(x, n, length, out, BLOCK: tl.constexpr):
    last = tl.load(x + tl.load(length) - 1)
    tl.store(out, last * (last + 1) / 2 * (2 if BLOCK == 1024 and last > 1 else 1))


def widened(body, blocks, mode="background"):
    configs = [triton.Config({"BLOCK": each}) for each in blocks]
    settings = {"mode": mode, "widen": True, "max_trials": 4, "provider": Costs("cpu:isolate=false")}
    kernel = tunefork.autotune(configs, key=["n"], bucket="pow2", **settings)(InterpretedFunction(body))

    def function(*args):
        kernel[(1,)](*args, out := torch.zeros(()))
        return out

    return kernel, function


def test_a_fault_among_the_given_configs_counts_though_the_wider_search_never_tries_that_one(world):
    kernel, function = widened(small_tile_is_wrong, (16, 128, 256, 512))
    answers(function, DUMMY)
    assert kernel.best_config.kwargs == {"BLOCK": 16}
    meet(world, function)
    assert answers(function) == [RIGHT] * 3


def test_the_wider_searchs_record_is_amended_though_that_search_is_broken_off(world, monkeypatch):
    def end_search(bench):
        if hasattr(bench, "problem") and bench.problem.purpose == "tune" and bench.problem.space.size > 4:
            raise RuntimeError("the provider has a fault")
        bench.inner.end_search()

    kernel, function = widened(large_tile_is_wrong, (128, 256, 512))
    answers(function, DUMMY)
    assert kernel.best_config.kwargs == {"BLOCK": 1024}
    with monkeypatch.context() as patch:
        patch.setattr(kit.WrappedBench, "end_search", end_search)
        meet(world, function)
    assert 1024 not in [each.result.best.config["BLOCK"] for each in tunefork.stored()]
    answers(later := widened(large_tile_is_wrong, (128, 256, 512), "tune")[1], DUMMY)
    assert answers(later) == [RIGHT] * 3


def test_a_config_that_is_wrong_only_at_the_retuned_size_stays_where_it_is_right(world, caplog):
    function = tuned(lambda splits, n, length: splits == 1 and n == 1000, reference=reference, store=False)
    answers(function, DUMMY, [1024])
    assert answers(function, DUMMY, [1000, 1000]) == [1, 1]
    meet(world, function, REAL, 1000)
    assert world.searches[-2:] == [1, 3]
    assert (answers(function, REAL, [1024]), function.best_config) == ([RIGHT], {"splits": 1})
    assert "proved" not in caplog.text


@pytest.mark.parametrize(("has_reference", "status"), [(False, "unstable"), (False, "crash"), (True, "crash")])
def test_a_search_in_which_all_fail_proves_nothing_if_the_check_or_the_copies_may_be_at_fault(has_reference, status):
    first = tunefork.tune(lambda splits: 1, (), space={"splits": [1, 4]}, provider="cpu:isolate=false", store=False)
    again = SearchAgain(first, 1.0, 0.0, has_reference)
    again.note(attrs.evolve(first, trials=tuple(tunefork.Trial(each.config, status) for each in first.trials)))
    assert again.refuted == {}


def statuses():
    return [[trial.status for trial in each.result.trials] for each in tunefork.stored()]


@CHECKS
def test_it_does_not_win_a_later_search_on_data_like_the_first(world, check):
    def is_wrong(splits, n, length):
        return one_is_wrong(splits, n, length) or (splits == 16 and n == 1000)

    answers(function := tuned(is_wrong, (1, 4, 5, 6, 16), **check), DUMMY, [1024])
    meet(world, function)
    answers(function, DUMMY, [1000])
    assert answers(function) == [RIGHT] * 3
    assert statuses() == [["wrong", "ok", "ok", "ok", "wrong"]]


def test_nor_one_that_is_made_at_once_while_another_key_is_pending(world):
    def is_wrong(splits, n, length):
        return one_is_wrong(splits, n, length) or (splits == 16 and n == 1000)

    def no_room(call, problem):
        raise kit.Unrepeatable("its storages are too large")

    answers(function := tuned(is_wrong, (1, 4, 5, 6, 16), reference=reference), DUMMY, [1024])
    meet(world, function)
    function(X, 64, torch.tensor(DUMMY))
    function.tuner.detach = no_room
    answers(function, DUMMY, [1000])
    assert ["wrong", "ok", "ok", "ok", "wrong"] in statuses()


def only_one_fits_1000(splits, n, length):
    return (splits > 1) if n == 1000 else one_is_wrong(splits, n, length)


def test_but_it_does_at_the_very_sizes_where_no_other_works(world):
    answers(function := tuned(only_one_fits_1000, reference=reference), DUMMY, [1024, 900])
    meet(world, function)
    assert answers(function, REAL, [1024, 1000, 1000, 900, 900]) == [RIGHT] * 5


def test_a_later_process_knows_of_it_whatever_has_become_of_the_record(world):
    answers(function := tuned(only_one_fits_1000, reference=reference), DUMMY, [1024])
    meet(world, function)
    answers(function, REAL, [1000])
    assert statuses() == [["ok", "wrong", "wrong"]]
    answers(later := tuned(only_one_fits_1000, reference=reference, mode="tune"), DUMMY, [900, 1000])
    assert answers(later, REAL, [900, 1000]) == [RIGHT] * 2


@pytest.mark.parametrize("store", [{}, {"store": "pins.json"}], ids=["folder", "pins"])
def test_frozen_mode_does_not_take_it_at_other_sizes(world, store, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    answers(function := tuned(only_one_fits_1000, reference=reference), DUMMY, [1024])
    meet(world, function)
    answers(function, REAL, [1000])
    CliRunner().invoke(_group, ["export", "pin", "-o", "pins.json"], catch_exceptions=False)
    answers(later := tuned(only_one_fits_1000, reference=reference, mode="frozen", **store), DUMMY, [1024])
    assert answers(later, REAL, [1024, 1000]) == [RIGHT] * 2


def test_each_size_at_which_it_was_let_off_is_kept(world):
    def is_wrong(splits, n, length):
        return only_one_fits_1000(splits, n - (n == 1001), length)

    answers(function := tuned(is_wrong, reference=reference), DUMMY, [1024])
    meet(world, function)
    answers(function, REAL, [1000, 1001])
    world.searches.clear()
    assert answers(tuned(is_wrong, reference=reference, mode="tune"), REAL, [1000, 1001]) == [RIGHT] * 2
    assert world.searches == []


@pytest.mark.parametrize("settings", [{"mode": "tune"}, {"mode": "background"}, {"mode": "frozen", "on_miss": "error"}])
def test_where_it_was_let_off_it_is_a_stored_winner_like_any_other(world, settings):
    answers(function := tuned(only_one_fits_1000, reference=reference), DUMMY, [1024])
    meet(world, function)
    answers(function, REAL, [1000])
    world.searches.clear()
    assert answers(tuned(only_one_fits_1000, reference=reference, **settings), REAL, [1000]) == [RIGHT]
    assert world.searches == []


@pytest.mark.parametrize("mode", ["tune", "background"])
def test_a_new_search_that_the_user_asks_for_forgets_it(world, mode):
    after_real_data(world, tuned(one_is_wrong))
    answers(tuned(one_is_wrong, mode=mode, retune=True), DUMMY, [1024])
    answers(later := tuned(one_is_wrong, mode="tune"), DUMMY, [1024])
    assert later.best_config == {"splits": 1}


def test_a_stored_winner_beside_it_needs_no_lock(world, monkeypatch):
    after_real_data(world, tuned(one_is_wrong))
    monkeypatch.delattr(KeyFolder, "lock")
    assert answers(tuned(one_is_wrong, mode="tune")) == [RIGHT] * 3


@pytest.mark.parametrize("value", [torch.float16, "private" * 50], ids=["dtype", "text"])
def test_a_call_whose_space_lacks_it_still_stores_it_by_its_digest(world, store, caplog, value):
    def total(x, n, length, splits, extra):
        return reference(x, n, length) * (2 if one_is_wrong(splits, n, int(length)) else 1)

    def prune(configs, named, **_):
        return configs if named["n"] == 1024 else configs[1:3]

    configs = [{"splits": each, "extra": value if each == 1 else None} for each in (1, 4, 5, 16)]
    settings = {"mode": "background", "reference": reference, "prune_configs_by": {"early_config_prune": prune}}
    answers(function := tunefork.autotune(configs, key=["n"], bucket="pow2", **settings)(total), DUMMY, [1024])
    meet(world, function)
    assert answers(function) == [RIGHT] * 3
    texts = [path.read_text() for path in store.rglob("*-*.json")]
    assert [('"refuted"' in text, "private" in text) for text in texts] == [(True, False)] * 2


def test_nor_does_it_win_when_another_size_is_searched_again(world):
    def is_wrong(splits, n, length):
        return (splits in (1, 6) and n == 1000) or (splits == 16 and length > 500)

    answers(function := tuned(is_wrong, (1, 4, 6, 16), reference=reference, store=False), DUMMY)
    meet(world, function)
    meet(world, function, 256, 1000)
    assert answers(function) == [RIGHT] * 3


def test_a_newer_record_from_other_sizes_does_not_stand_in_for_the_search(world):
    function = tuned(lambda splits, n, length: splits == 1 and (n == 1000 or length > 500), reference=reference)
    answers(function, DUMMY, [1024, 900, 1000])
    meet(world, function)
    assert answers(function, REAL, [900]) == [RIGHT]


def test_a_reference_counts_though_the_first_search_was_broken_off(world, monkeypatch):
    def end_search(bench):
        if world.searches == [3] and not broken:
            broken.append(bench)
            raise RuntimeError("the provider has a fault")
        bench.inner.end_search()

    broken = []
    monkeypatch.setattr(kit.WrappedBench, "end_search", end_search)
    with pytest.raises(tunefork.TuningError, match="3 wrong"):
        after_real_data(world, tuned(lambda splits, n, length: length > DUMMY, reference=reference))
    assert broken


def test_a_call_that_must_search_at_once_does_not_wait_for_a_paused_search(world, monkeypatch):
    def is_wrong(splits, n, length):
        return only_one_fits_1000(splits, n, length) or (splits == 16 and n == 900)

    answers(function := tuned(is_wrong, (1, 4, 5, 6, 16), reference=reference), DUMMY, [1024])
    meet(world, function)
    let_go, usual_us = [], real_times.cost_us
    monkeypatch.setattr(real_times, "cost_us", lambda *args: time.sleep(2 * SLICE_S) or usual_us(*args))
    monkeypatch.setattr(kit.slices, "_when_alone", [lambda: let_go.append(True)])
    while not locks._HOLDERS:
        function(X, 900, torch.tensor(DUMMY))
        assert kit.slices.is_busy
    assert (function(X, 1000, torch.tensor(REAL)), let_go) == (RIGHT, [])


def test_a_right_config_that_the_budget_left_out_takes_over_and_stays(world):
    function = tuned(lambda splits, n, length: splits < 16 and length > DUMMY, reference=reference, max_trials=2)
    answers(function, DUMMY)
    meet(world, function)
    answers(function, DUMMY)
    assert answers(function) == [RIGHT] * 3


@CHECKS
def test_one_batch_on_which_all_configs_fail_bars_none(world, check):
    def noisy(x, n, length, splits):
        if splits == 64:
            raise ValueError("it never runs")
        return reference(x, n, length) * (1 + secrets.randbits(16) * (length == REAL))

    configs = [{"splits": each} for each in (1, 4, 16, 64)]
    function = tunefork.autotune(configs, key=["n"], bucket="pow2", mode="background", **check)(noisy)
    answers(function, DUMMY)
    meet(world, function)
    searches = list(world.searches)
    assert searches[-2:] == [1, 4]
    assert answers(function, DUMMY, [1024, 1001, 1002]) == [1] * 3
    assert (world.searches, statuses()) == (searches, [["ok", "ok", "ok", "launch_error"]])


def test_the_records_of_other_checks_are_left_alone(world):
    answers(tuned(one_is_wrong, check=False), DUMMY)
    assert after_real_data(world, tuned(one_is_wrong, reference=reference)) == [RIGHT] * 3
    assert sorted(statuses()) == [["ok", "ok", "ok"], ["wrong", "ok", "ok"]]
