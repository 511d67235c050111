import itertools
import json

import attrs
import pytest

import tunefork
from support.scripted import Formula, tried, tune
from tunefork import Handler, Provider, Space, Strategy, Trial, TuneforkError, UsageError, testing
from tunefork._plugins import selection
from tunefork._system.slices import slices

TEN = Space(x=range(10))


@attrs.define
class Propose(Strategy):
    proposals: object

    def propose(self, search):
        return self.proposals(search)


@attrs.define
class Yield(Provider):
    trials: object

    def run(self, problem, feed):
        return self.trials(feed)


class Log(Handler):
    def __init__(self):
        self.events = []

    def start(self, run):
        self.events.append(("start", len(run.trials)))

    def trial(self, trial):
        self.events.append(("trial", trial.config["x"]))

    def finish(self, result):
        self.events.append(("finish", len(result.trials)))


def test_trials_are_in_the_order_tried_and_handlers_get_them_as_they_finish():
    log = Log()
    result = tune(Space(x=[0, 1, 2]), lambda x: 5 - x, width=3, handlers=[log])
    assert tried(result) == [0, 1, 2]
    assert log.events == [("start", 0), ("trial", 2), ("trial", 1), ("trial", 0), ("finish", 3)]
    assert (result.best.config, result.speedup, result.stopped) == ({"x": 2}, 5 / 3, "done")
    assert result.to_dict()["speedup"] is None  # Nobody would have run the first config.


@pytest.mark.parametrize("width", [1, 4])
def test_every_status_but_rejected_counts_toward_max_trials(width):
    result = tune(TEN, lambda x: ["rejected", "crash", "wrong", 1.0][x % 4], width, max_trials=5)
    assert tried(result) == list(range(7))
    assert result.stopped == "max_trials"


def test_the_time_budget_ends_the_search(monkeypatch):
    now = [0.0]

    def cost(x):
        now[0] += 3
        return 1.0

    monkeypatch.setattr(slices, "clock", lambda: now[0])
    result = tune(TEN, cost, budget="10s")
    assert (tried(result), result.stopped, result.elapsed_s) == ([0, 1, 2, 3], "budget", 12)


def test_the_default_is_tried_first_even_outside_the_space():
    result = tune(Space(x=[1, 2]), lambda x: x, default={"x": 6})
    assert (tried(result), result.speedup, result.to_dict()["speedup"]) == ([6, 1, 2], 6, 6)


def test_an_unusable_default_gives_way_to_the_first_usable_config():
    result = tune(Space(x=[4, 2]), lambda x: x or "crash", default={"x": 0})
    assert result.baseline.config == {"x": 4}
    assert "the default config is unusable (crash" in result.notes[0]


def test_a_second_trial_for_a_config_replaces_the_first_and_places_rank_first():
    def trials(feed):
        first, second, third = itertools.islice(feed, 3)
        yield from (Trial(first, "ok", 1), Trial(second, "ok", 2), Trial(third, "ok", 3))
        yield from (Trial(first, "wrong"), Trial(third, "ok", 2.1, final_rank=1))

    result = tune(TEN, provider=Yield(trials))
    assert [trial.status for trial in result.trials] == ["wrong", "ok", "ok"]
    assert [trial.config["x"] for trial in result.ranked] == [2, 1]


@pytest.mark.parametrize("endless", [{"x": 1}, None])
def test_a_strategy_that_only_repeats_or_waits_cannot_hang_the_run(endless):
    result = tune(TEN, strategy=Propose(lambda search: itertools.chain([{"x": 1}], itertools.repeat(endless))))
    assert tried(result) == [1]


def test_a_proposal_outside_the_space_is_rejected():
    result = tune(TEN, strategy=Propose(lambda search: [{"x": 99}, {"x": 1}]))
    assert [trial.status for trial in result.trials] == ["rejected", "ok"]


@pytest.mark.parametrize("fault", [OSError("disk full"), SystemExit(3)])
def test_a_failing_handler_costs_one_warning_and_no_result(caplog, fault):
    class Broken(Handler):
        def trial(self, trial):
            raise fault

        finish = trial

    log = Log()
    assert len(tune(TEN, handlers=[Broken(), log]).trials) == 10
    assert log.events[-1] == ("finish", 10)
    assert caplog.messages == [f"handler Broken failed: {type(fault).__name__}: {fault}"]


def test_a_strategy_or_provider_that_fails_midway_leaves_the_trials_so_far():
    def proposals(search):
        yield {"x": 1}
        raise KeyError("oops")

    result = tune(TEN, strategy=Propose(proposals), width=2)
    assert (tried(result), result.stopped, result.notes) == (
        [1],
        "error",
        ("strategy Propose failed: KeyError: 'oops'",),
    )
    result = tune(TEN, lambda x: 1 / (2 - x))
    assert (tried(result), result.stopped) == ([0, 1], "error")


@pytest.mark.parametrize(
    ("trials", "message"),
    [
        (lambda feed: [Trial({"x": 1}, "ok", 1)], "a config that it was not given"),
        (lambda feed: [Trial(feed.take(), "ok", float("nan"))], "positive, finite time_us"),
        (lambda feed: [1.0], "must yield trials"),
    ],
)
def test_a_provider_that_breaks_its_contract_is_named(trials, message):
    with pytest.raises(TuneforkError, match=message):
        tune(TEN, provider=Yield(trials))


def test_ctrl_c_closes_the_provider_and_reaches_the_caller_with_the_result():
    closed, log = [], Log()

    def trials(feed):
        try:
            yield from (Trial(config, "ok", 1) for config in feed)
        finally:
            closed.append(True)

    class Interrupt(Handler):
        def trial(self, trial):
            if trial.config["x"] == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        tune(TEN, provider=Yield(trials), handlers=[Interrupt(), log])
    assert (tried(caught.value.result), caught.value.result.stopped) == ([0, 1, 2], "interrupted")
    assert (closed, log.events[-1]) == ([True], ("finish", 3))


def test_any_config_value_becomes_strict_json():
    result = tune(Space(x=[float("inf"), (1, 2), int]))
    data = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert [trial["config"]["x"] for trial in data["trials"]] == ["inf", [1, 2], "<class 'int'>"]


def test_the_shape_and_dtype_are_read_from_the_arguments():
    import torch

    provider = Formula()
    tune(TEN, fn=lambda t, M, N, x: None, args=(torch.ones(1).half(), 3), kwargs={"N": 5}, provider=provider)
    assert (provider.problem.shape, provider.problem.dtype, provider.problem.itemsize) == (
        {"M": 3, "N": 5},
        "float16",
        2,
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"space": None}, "give the configs to choose from"),
        ({"space": "x"}, "space= takes a Space"),
        ({"args": 3}, "args must be a tuple"),
        ({"kwargs": {"x": 1}}, "x is both a tunable and an argument"),
        ({"budget": 0}, "budget must be a positive time"),
        ({"max_trials": 2.5}, "max_trials must be a whole number"),
        ({"strategy": Space}, "by name or as an instance of tunefork.Strategy"),
        ({"check": {"tol": 1}}, "check takes rtol and atol"),
        ({"reference": 3}, "reference must be a function"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        tunefork.tune(lambda x: x, **{"space": TEN, **settings})


def test_a_device_that_does_not_hold_the_arguments_is_used_only_when_its_provider_is_named(monkeypatch):
    board = testing.ScriptedProvider()
    monkeypatch.setattr(selection, "installed", lambda kind: {**tunefork.installed(kind), "board": board})
    assert testing.SCRIPTED_DEVICE not in [selection.pick_device(place, None) for place in (None, "cpu")]
    assert selection.pick_device("cpu", board) == testing.SCRIPTED_DEVICE
