"""The whole measuring pipeline on a scripted device with a scripted clock."""

import collections
import random
from concurrent.futures import Future

import attrs
import pytest

from support.problems import make_problem
from support.scripted import tune
from tunefork import Binary, Provider, Space, kit
from tunefork._system.slices import slices
from tunefork.kit import Failure
from tunefork_kit.measure.run import measure


@attrs.define(eq=False)
class Device(kit.Bench, Provider):
    """Config x takes `times_us[x]`, times `slowness(now_s)`. Checking one takes 50 ms."""

    times_us: list
    slowness: object = lambda now_s: 1.0
    digest: object = str
    trust: bool = True
    unstable: tuple = ()
    width: int = 1
    now_s: float = 0.0
    log: list = attrs.Factory(list)
    closed: bool = False

    def run(self, problem, feed):
        return measure(self, problem, feed, clock=lambda: self.now_s)

    def build(self, config, derived):
        self.log.append(("build", config["x"]))
        future = Future()
        future.set_result((Binary(digest=self.digest(config["x"])), 0.5))
        return future

    def check(self, config):
        self.now_s += 0.05

    def sample(self, config, count):
        samples = [self.times_us[config["x"]] * self.slowness(self.now_s) for _ in range(count)]
        self.now_s += sum(samples) / 1e6
        self.log += [("sample", config["x"])] * count
        return samples

    def confirm(self, config, runs):
        if config["x"] in self.unstable:
            raise Failure("unstable", "it varies")

    def trusted(self, config):
        return self.trust

    def close(self):
        self.closed = True

    def tune(self):
        return tune(Space(x=range(len(self.times_us))), provider=self, strategy="exhaustive")

    def samples(self):
        return collections.Counter(x for event, x in self.log if event == "sample")


def test_clear_losers_get_three_samples_but_only_against_a_checked_leader():
    checked, unchecked = Device([100, 101, 200]), Device([100, 101, 200], trust=False)
    assert checked.tune().trials[2].status == unchecked.tune().trials[2].status == "ok"
    assert (checked.samples()[2], unchecked.samples()[2], checked.closed) == (3, 6, True)


def test_a_spent_budget_awaits_the_compiles_that_a_vote_needs_and_no_more(monkeypatch):
    class Voting(Device):
        """Config 2 compiles first, and each check ends another compile. It takes two to agree."""

        def build(self, config, derived):
            futures[config["x"]] = Future()
            if len(futures) == 4:
                futures[2].set_result((None, 0.5))
            return futures[config["x"]]

        def check(self, config):
            self.now_s += 10
            checked.append(config["x"])
            futures[len(checked) - 1].set_result((None, 0.5))

        def trusted(self, config):
            return len(checked) > 1

    futures, checked, device = {}, [], Voting([100] * 4, width=4)
    monkeypatch.setattr(slices, "clock", lambda: device.now_s)
    result = tune(Space(x=range(4)), provider=device, strategy="exhaustive", budget=1)
    assert (checked, len(result.trials)) == ([2, 0], 2)


def test_a_spent_budget_does_not_await_a_vote_that_never_forms(monkeypatch):
    device = Device([100] * 30, width=4, trust=False)
    monkeypatch.setattr(slices, "clock", lambda: device.now_s)
    assert len(tune(Space(x=range(30)), provider=device, strategy="exhaustive", budget=0.01).trials) == 5


def test_a_bench_is_closed_with_a_stream_that_was_never_read():
    (device := Device([100])).run(make_problem(), None).close()
    assert (device.closed, device.log) == (True, [])


def test_finalists_take_turns_and_so_does_the_baseline_until_its_time_has_an_interval():
    device = Device([900, 500, 501, 2000])
    result = device.tune()
    assert [x for _, x in device.log[-18:]] == [1, 2, 0, 0, 2, 1] * 3
    assert [(trial.config["x"], trial.final_rank) for trial in result.ranked] == [(1, 1), (2, 2), (0, 3), (3, None)]


def test_a_slow_baseline_does_not_rank_above_faster_configs():
    assert [trial.config["x"] for trial in Device([900, 100, 101, 500]).tune().ranked] == [1, 2, 3, 0]


def test_compiles_run_ahead_of_timing():
    device = Device([100] * 12, width=2)
    device.tune()
    assert [event for event, _ in device.log[:9]] == ["build"] * 8 + ["sample"]


class Reversed(Device):
    """The compiles finish in the opposite order to the one tried."""

    def build(self, config, derived):
        self.log.append((future := Future(), Binary(digest=self.digest(config["x"]))))
        return future

    def start(self):
        for future, binary in reversed(self.log):
            future.set_result((binary, 0.5))
        self.log.clear()


def test_the_baselines_runs_are_its_own_even_if_it_compiles_last():
    result = Reversed([100, 120, 900], width=4).tune()
    assert {run.time_us for run in result.baseline_runs} == {100}
    assert [trial.time_us for trial in result.trials] == [100, 120, 900]


def test_duplicates_are_timed_once_and_the_first_tried_stands_for_them():
    device = Reversed([100, 100, 100], digest=lambda x: "same", width=4)
    result = device.tune()
    assert [(trial.status, trial.time_us) for trial in result.trials] == [("ok", 100)] + [("duplicate", 100)] * 2
    assert list(device.samples()) == [2]


def test_when_every_finalist_is_unstable_the_next_best_get_a_final():
    result = Device([900, 100, 101, 300, 301], unstable=(1, 2)).tune()
    assert [trial.status for trial in result.trials] == ["ok", "unstable", "unstable", "ok", "ok"]
    assert (result.best.config, result.best.final_rank) == ({"x": 3}, 1)


@pytest.mark.parametrize("change", [1.5, 0.6], ids=["slows down", "speeds up"])
@pytest.mark.parametrize("fastest", [3, 19, 20, 21, 36])
def test_drift_is_corrected_so_the_truly_fastest_wins_whenever_it_was_timed(change, fastest):
    times_us = [100 if x == fastest else 110 + x % 3 for x in range(40)]
    result = Device(times_us, lambda now_s: change if now_s > 1.07 else 1).tune()
    assert result.best.config == {"x": fastest}
    assert [t.time_us / result.best.time_us for t in result.trials] == pytest.approx(
        [t / 100 for t in times_us], rel=0.02
    )
    assert result.baseline_runs[-1].time_us / result.baseline_runs[0].time_us == pytest.approx(change)


def test_in_heavy_noise_the_winner_is_within_two_percent_of_the_best():
    rng, hits = random.Random(0), 0
    for _ in range(40):
        times_us = [5 * rng.uniform(1, 1.3) for _ in range(24)]
        result = Device(times_us, lambda now_s: rng.lognormvariate(0, 0.08) * (20 if rng.random() < 0.03 else 1)).tune()
        hits += times_us[result.best.config["x"]] <= 1.02 * min(times_us)
    assert hits >= 38


@pytest.mark.parametrize("busy", [(0.0, 0.35), (0.25, 0.6), (0.25, 1.0), (0.0, 1.0)])
def test_a_burst_of_other_work_is_not_taken_for_drift(busy):
    times_us = [100 if x == 5 else 300 + x for x in range(20)]
    result = Device(times_us, lambda now_s: 50 if busy[0] < now_s < busy[1] else 1).tune()
    assert (result.best.config, result.best.time_us) == ({"x": 5}, 100)
    assert all(min(t.samples_us) / 2 <= t.time_us <= 2 * max(t.samples_us) for t in result.trials)
    assert "other work on cpu disturbed the run" in result.notes[0]
