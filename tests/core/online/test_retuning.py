"""Mode `background` tunes a winner again when its real times are far off. All clocks are scripted."""

import pytest
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction

import tunefork
from support.card.real_times import World, cost_us
from tunefork import Trial, kit
from tunefork._online.monitoring.evidence import MAX_RETUNES, MAX_SUSPICIONS, NEEDED, Evidence, confirms
from tunefork._online.monitoring.monitor import GAP_S, MAX_GAP_S

ONE, MANY = {"splits": 1}, {"splits": 16}
DUMMY, REAL = 1, 1000
X = torch.arange(1024.0)
SUSPECTS = NEEDED["slower"] + 1
"""The call that reads the last sample is the one that is copied."""


def total(x, length, splits):
    return sum(part.sum() for part in x[: int(length)].chunk(splits))


def tuned(fn=total, configs=(ONE, MANY), **settings):
    """After a warm-up with a dummy length."""
    function = tunefork.autotune(configs, **{"mode": "background", "key": [], **settings})(fn)
    function(X, torch.tensor(DUMMY))
    tunefork.wait()
    return function


@pytest.fixture
def world(monkeypatch):
    yield World().plug_in(monkeypatch, "cpu:isolate=false")
    tunefork.wait()


def serve(world, function, calls, length=REAL, x=X, sampled_us=None, gap_s=MAX_GAP_S, call=None):
    """Make so many calls, and give the config of the last. Each finds the background idle."""
    for _ in range(calls):
        tunefork.wait()
        world.now += gap_s
        world.sampled_us = sampled_us or cost_us(next(iter(function.cache.values()))["splits"], length)
        assert (call or function)(x, torch.tensor(length)) == x[:length].sum()
    return function.best_config


def stored_winners():
    return [each.result.best.config for each in tunefork.stored()]


@pytest.mark.parametrize(
    ("is_restarted", "settings"), [(True, {}), (False, {"reference": lambda x, length: x[: int(length)].sum()})]
)
def test_a_winner_on_dummy_data_serves_until_one_on_real_data_replaces_it_and_its_record(world, is_restarted, settings):
    function = tuned(**settings)
    if is_restarted:
        function = tuned(**settings)
    assert (serve(world, function, SUSPECTS - 1), kit.slices.is_busy) == (ONE, False)
    assert (serve(world, function, 1), kit.slices.is_busy, stored_winners()) == (ONE, True, [ONE])
    assert (serve(world, function, 2 * SUSPECTS), stored_winners(), world.searches) == (MANY, [MANY], [2, 1, 2])
    (result,) = function.results.values()
    assert (result.best.time_us, bool(result.checked)) == (cost_us(16, REAL), True)
    assert (tuned(**settings).best_config, world.searches) == (MANY, [2, 1, 2])


def test_choose_is_tuned_again_by_the_cpus_own_stopwatch(monkeypatch):
    clock = {"now": 0.0}
    ticks = iter(range(0, 10**15, 10**10))
    monkeypatch.setattr("tunefork._online.monitoring.monitor.monotonic", lambda: clock["now"])
    monkeypatch.setattr("tunefork._online.monitoring.monitor._PACE.next_at", 0.0)
    monkeypatch.setattr("tunefork_providers.cpu.stopwatch.perf_counter_ns", lambda: next(ticks))

    class Lengths(kit.WrappedProvider):
        def open(self, problem, feed):
            bench, length = kit.WrappedBench(super().open(problem, feed)), int(problem.args[0])
            bench.sample = lambda config, count: [cost_us(len(config["implementation"]), length)] * count
            return bench

    ways = {"a": lambda length: length + 1, "split": lambda length: 1 + length}
    chosen = tunefork.choose(ways, mode="background", provider=Lengths("cpu:isolate=false"))
    winners = []
    for length in (DUMMY, *[REAL] * SUSPECTS):
        chosen(torch.tensor(length))
        tunefork.wait()
        clock["now"] += GAP_S
        winners += [result.best.config["implementation"] for result in chosen.results.values()]
    assert winners == ["a"] * SUSPECTS + ["split"]


def test_samples_are_seldom_and_grow_rarer_while_they_show_nothing(world):
    serve(world, tuned(), 1000, DUMMY, gap_s=0.1)
    assert (world.samples, world.searches) == (len([1, 2, 4, 8, 16, 32, 64, 96]), [2])


def test_many_keys_take_no_more_samples_than_one(world):
    functions = [tuned() for _ in range(2)]
    world.now += MAX_GAP_S
    for function in functions:
        serve(world, function, 1, gap_s=0)
    assert world.samples == 1


def test_a_sample_that_has_not_ended_is_not_waited_for_or_overwritten(world):
    function, world.sampled_us = tuned(), None
    for _ in range(2 * SUSPECTS):
        world.now += MAX_GAP_S
        function(X, torch.tensor(REAL))
    assert (world.samples, kit.slices.is_busy) == (1, False)


def test_a_busy_device_costs_a_few_timings_of_the_winner_and_no_search(world):
    function = tuned()
    assert serve(world, function, 10 * SUSPECTS, DUMMY, sampled_us=1e6) == ONE
    assert (world.searches, world.samples) == ([2] + [1] * MAX_SUSPICIONS, MAX_SUSPICIONS * NEEDED["slower"])


def test_data_that_keeps_changing_is_tuned_on_only_so_often(world):
    function = tuned()
    winners = [serve(world, function, NEEDED["faster"] + 2, length) for length in (REAL, DUMMY, REAL)]
    assert (winners, world.searches.count(2)) == ([MANY, ONE, ONE], 1 + MAX_RETUNES)


def test_other_sizes_under_one_key_are_not_sampled(world):
    function = tuned()
    assert (serve(world, function, 5 * SUSPECTS, x=torch.ones(2048)), world.samples) == (ONE, 0)
    assert serve(world, function, SUSPECTS + 1) == MANY


def test_a_stored_winner_is_held_to_the_sizes_that_it_won_at_and_not_to_those_of_the_first_call(world):
    tuned()
    function, other = tunefork.autotune([ONE, MANY], mode="background", key=[])(total), torch.ones(2048)
    function(other, torch.tensor(REAL))
    assert (serve(world, function, 5 * SUSPECTS, x=other), world.samples) == (ONE, 0)
    assert serve(world, function, SUSPECTS + 1) == MANY


def test_nothing_is_sampled_in_a_capture_or_under_a_transform(world):
    function = tuned(lambda x, length, splits: x[:REAL].sum())
    world.capturing = True
    serve(world, function, SUSPECTS)
    world.capturing = False
    serve(world, function, SUSPECTS, call=lambda x, length: torch.vmap(function, (0, None))(x[None], length)[0])
    assert world.samples == 0


@pytest.mark.parametrize(
    "settings", [{"mode": "tune"}, {"tune_on": lambda length: {"length": length.clone()}}, "pinned"]
)
def test_other_modes_and_what_the_user_has_settled_are_never_sampled(world, settings, tmp_path):
    if settings == "pinned":
        tuned()
        tunefork.write_pins(tmp_path / "pins.json", tunefork.stored())
        settings = {"store": tmp_path / "pins.json"}
    assert (serve(world, tuned(**settings), 2 * SUSPECTS), world.samples) == (ONE, 0)


def test_ranks_that_share_a_store_search_once(world):
    first, second = tuned(), tuned()
    assert [serve(world, rank, SUSPECTS + 1) for rank in (first, second)] == [MANY, MANY]
    assert world.searches == [2, 1, 2, 1]


def test_a_config_that_is_wrong_on_real_data_does_not_take_over(world):
    def hasty(x, length, splits):
        return total(x, length, splits) * (2 if splits == 16 and length > DUMMY else 1)

    assert serve(world, tuned(hasty, [ONE, {"splits": 4}, MANY]), SUSPECTS + 1) == {"splits": 4}


def test_nor_does_one_that_was_wrong_on_the_first_data(world):
    def hasty(x, length, splits):
        return total(x + 1, length, splits) - length + (splits > length > 0) * (splits == 16)

    assert serve(world, tuned(hasty, [ONE, {"splits": 4}, MANY]), SUSPECTS + 1) == {"splits": 4}
    assert stored_winners() == [{"splits": 4}]


def test_the_records_of_other_searches_stay(world):
    tuned(configs=[ONE, {"splits": 4}, MANY])
    serve(world, tuned(), SUSPECTS + 1)
    assert sorted(each["splits"] for each in stored_winners()) == [1, 16]


def test_a_winner_is_not_replaced_by_a_slower_one_that_a_budget_allows(world, caplog):
    configs = [{"splits": splits} for splits in (1, 2, 3, 4, 5, 6, 7, 16)]
    tunefork.autotune(configs, key=[])(total)(X, torch.tensor(200))
    function = tuned(configs=configs, max_trials=2)
    assert (serve(world, function, SUSPECTS + 1, length=5000), stored_winners()) == (MANY, [MANY])
    assert "no config that its budget allowed is faster" in caplog.text


def test_a_checked_winner_and_its_record_stay_if_no_other_can_be_checked(world, caplog):
    def disputed(x, length, splits):
        return total(x, length, splits) * (2 if splits == 16 and length > DUMMY else 1)

    assert (serve(world, tuned(disputed), 3 * SUSPECTS), stored_winners(), world.searches) == (ONE, [ONE], [2, 1, 2])
    assert "runs much slower than when it was tuned, and keeps its config: no winner could be checked" in caplog.text


def test_a_call_that_cannot_be_copied_is_not_tuned_while_it_waits(world, monkeypatch, caplog):
    function = tuned()
    monkeypatch.setattr("tunefork_kit.arguments.snapshot.MAX_HOST_BYTES", 8)
    assert (serve(world, function, 3 * SUSPECTS), world.searches) == (ONE, [2])
    assert "no room for copies. To tune it on other data, give tune_on=" in caplog.text


def test_under_the_hooks_of_checkpointing_only_the_record_is_replaced(world):
    function = tuned()
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: saved):
        config = serve(world, function, 2 * SUSPECTS)
    assert (config, stored_winners()) == (ONE, [MANY])


def test_a_winner_that_proves_wrong_is_replaced_even_there(world):
    def wrong_when_long(x, length, splits):
        return total(x, length, splits) * (2 if splits == 1 and length > DUMMY else 1)

    function = tuned(wrong_when_long, [ONE, {"splits": 4}, MANY])
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: saved):
        for _ in range(2 * SUSPECTS):
            world.now, world.sampled_us = world.now + MAX_GAP_S, cost_us(1, REAL)
            answer = function(X, torch.tensor(REAL))
            tunefork.wait()
    assert (answer, function.best_config) == (X[:REAL].sum(), MANY)


@pytest.mark.parametrize("settings", [{}, {"reference": lambda x, n, length: x[: int(length)].sum()}])
@pytest.mark.parametrize("language", ["python", "triton"])
def test_nor_does_it_go_on_at_the_other_sizes_of_its_bucket(world, settings, language):
    def run(n, length):
        args = torch.arange(1.0, n + 1), n, torch.tensor(length)
        if language == "python":
            return function(*args)
        function[(1,)](*args, out := torch.zeros(()))
        return out

    if language == "triton" and settings:
        settings = {"reference": lambda x, n, length, out: out.copy_(x[: int(length)].sum())}
    configs = [ONE, {"splits": 4}, MANY]
    fn = doubled_when_long if language == "python" else InterpretedFunction(kernel_doubled_when_long)
    function = tunefork.autotune(configs, key=["n"], bucket="pow2", mode="background", **settings)(fn)
    for n in (1024, 1008, 1008):
        run(n, DUMMY)
        tunefork.wait()
    for _ in range(2 * SUSPECTS):
        world.now, world.sampled_us = world.now + MAX_GAP_S, cost_us(1, REAL)
        run(1024, REAL)
        tunefork.wait()
    assert [run(n, REAL) for n in (1024, 1008, 1008)] == [REAL * (REAL + 1) / 2] * 3


def doubled_when_long(x, n, length, splits):
    return x[: int(length)].sum() * (2 if splits == 1 and length > DUMMY else 1)


def kernel_doubled_when_long(x, n, length, out, splits: tl.constexpr):
    """`x` counts from 1. Triton's own functions, such as its sum, would need TRITON_INTERPRET."""
    last = tl.load(x + tl.load(length) - 1)
    tl.store(out, last * (last + 1) / 2 * (2 if splits == 1 and last > 1 else 1))


def test_one_checkpointed_call_counts_though_it_was_not_sampled(world):
    function = tuned()
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: saved):
        function(X, torch.tensor(REAL))
    assert (serve(world, function, 2 * SUSPECTS), stored_winners()) == (ONE, [MANY])


@pytest.mark.parametrize(
    ("samples", "suspicion"),
    [
        ([(200, 200)] * 5, "slower"),
        ([(200, 200)] * 4 + [(20, 20)] + [(200, 200)] * 4, None),
        ([(10, 5000)] * 40, None),  # Host time.
        ([(8, 8)] * 40, None),  # A warm cache.
        ([(2, 2)] * 29, None),
        ([(2, 2)] * 30, "faster"),
    ],
)
def test_only_enough_samples_in_a_row_that_are_surely_far_off_make_a_suspicion(samples, suspicion):
    evidence = Evidence(won_us=20)
    for sample in samples:
        evidence.add(*sample)
    assert evidence.suspicion == suspicion


def test_one_quick_sample_clears_a_winner_that_is_retimed_on_a_busy_device():
    retimed = [Trial(ONE, "ok", 200, samples_us=(200, 200, least)) for least in (190, 21)]
    assert [confirms(trial, 20, "slower") for trial in retimed] == [True, False]
