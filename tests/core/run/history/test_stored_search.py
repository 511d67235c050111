import shutil
import time

import pytest
import torch

import tunefork
from support.scripted import Meter, tried, tune
from tunefork import Handler, Interrupted, Space, TuningError


def run(space, cost=lambda x, **_: x, **settings):
    """The result, and the configs that were really measured."""
    meter = Meter(cost)
    return tune(space, provider=meter, **settings), meter.measured


def listed(*values):
    return [{"x": value} for value in values]


def test_a_finished_search_is_returned_whole_and_nothing_is_measured():
    class Listener(Handler):
        def __init__(self):
            self.heard = []

        def trial(self, trial):
            self.heard.append(trial)

    first, _ = run(listed(5, 3, 0, 4), lambda x: x or "crash")
    again, measured = run(listed(5, 3, 0, 4), handlers=(listener := Listener()))
    assert measured == []
    assert again.trials == first.trials == tuple(listener.heard)
    assert (first.reused, again.reused, again.snippet, again.speedup) == (0, 4, first.snippet, first.speedup)


def test_a_new_config_is_measured_with_only_the_baseline_and_the_leaders():
    run(listed(*range(20, 10, -1)))
    result, measured = run(listed(*range(20, 10, -1), 5))
    assert measured == [20, 13, 12, 11, 5]
    assert (result.best.config, result.baseline.config, result.reused) == ({"x": 5}, {"x": 20}, 6)


def test_a_winner_that_left_the_list_does_not_win():
    run(listed(1, 2, 3))
    assert tried(run(listed(2, 3))[0]) == [2, 3]
    assert run(listed(1, 2, 3))[1] == []


def test_a_stored_failure_is_not_repeated():
    run(listed(1, 2, 3), lambda x: "crash" if x == 1 else x)
    result, measured = run(listed(1, 2, 3, 4))
    assert 1 not in measured
    assert result.trials[0].status == "crash"


def test_when_a_stored_leader_now_fails_all_verdicts_are_made_again():
    run(listed(*range(1, 9)), lambda x: "wrong" if x == 8 else x)
    result, measured = run(listed(*range(1, 10)), lambda x: "wrong" if x < 5 else x)
    assert sorted(measured) == list(range(1, 10))
    assert result.best.config == {"x": 5}


def test_an_interrupted_search_resumes(store):
    def until_seven(x):
        if x == 7:
            raise KeyboardInterrupt
        return x

    with pytest.raises(Interrupted):
        run(listed(*range(1, 10)), until_seven)
    result, measured = run(listed(*range(1, 10)))
    assert measured == [1, 2, 3, 7, 8, 9]
    assert tried(result) == list(range(1, 10))
    assert not list(store.rglob("*.jsonl"))


def test_a_config_that_was_losing_an_interrupted_vote_gets_another_trial():
    def until_seven(x):
        if x == 7:
            raise KeyboardInterrupt
        return {1: "wrong", 2: "crash"}.get(x, x)

    with pytest.raises(Interrupted):
        run(listed(*range(1, 10)), until_seven)
    result, measured = run(listed(*range(1, 10)))
    assert (result.best.config, 2 in measured) == ({"x": 1}, False)


def test_a_larger_trial_budget_extends_a_search_and_a_smaller_one_keeps_its_best():
    space = Space(x=range(1, 1000))
    first, _ = run(space, strategy="random", max_trials=10)
    more, measured = run(space, strategy="random", max_trials=25)
    assert len(set(measured) - set(tried(first))) == 15 == len(more.trials) - 10
    fewer, measured = run(space, strategy="random", max_trials=5)
    assert (fewer.best, measured) == (more.best, [])


def test_a_time_budget_counts_what_was_spent_before(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def one_second(x):
        now[0] += 1
        return x

    def measured(budget):
        return run(Space(x=range(1, 1000)), one_second, strategy="exhaustive", budget=budget)[1]

    assert len(measured(10)) == 10
    assert measured(10) == measured(4) == []
    assert measured(20) == [1, 2, 3, *range(11, 18)]
    assert measured(21) == [1, 2, 3]


def test_a_search_that_ended_by_itself_is_not_taken_up_again():
    space = Space(x=range(1, 5000))
    assert run(space)[1]
    assert run(space)[1] == []


def test_a_timeout_is_tried_again_only_with_more_time():
    run(listed(1, 2), lambda x: "timeout" if x == 1 else x, timeout=5)
    assert run(listed(1, 2), timeout=5)[1] == []
    assert run(listed(1, 2), timeout=50)[0].best.config == {"x": 1}


def test_retune_forgets_all_that_was_stored():
    run(listed(1, 2, 3))
    result, measured = run(listed(1, 2), lambda x: 1 / x, retune=True)
    assert (result.best.config, measured) == ({"x": 2}, [1, 2])
    assert 3 in run(listed(1, 2, 3))[1]


def test_a_search_with_no_usable_config_leaves_nothing(store):
    with pytest.raises(TuningError):
        run(listed(1, 2), lambda x: "crash")
    assert not list(store.rglob("*.json*"))


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"args": (torch.ones(4, 9), 3)}, "a.shape is 4x9, not 4x8"),
        ({"args": (torch.ones(8, 4).T, 3)}, "a.strides is 1x4, not absent"),
        ({"args": (torch.ones(4, 8).half(), 3)}, "a.dtype is float16, not float32"),
        ({"args": (torch.ones(4, 8), 3.0)}, "n is 3.0, not 3"),
        ({"fn": lambda a, n, x: 1}, "the source has changed"),
        ({"reference": lambda a, n: a}, "another reference"),
        ({"timer": "clock"}, "another reference, check, timer"),
        ({"space": listed(1, 2, 3)}, "the configs have changed"),
    ],
)
def test_what_matters_is_a_miss_and_is_explained(change, why, caplog):
    settings = {"fn": lambda a, n, x: None, "args": (torch.ones(4, 8), 3), "space": listed(1, 2)}
    run(**settings)
    assert run(**{**settings, "args": (torch.zeros(4, 8), 3)}, explain=True)[1] == caplog.messages == []
    assert run(**{**settings, **change}, explain=True)[1]
    assert why in caplog.text


def test_another_model_of_device_is_a_miss(caplog):
    class On(Meter):
        def find_device(self, place):
            return tunefork.Device("cpu", self.model)

    for model, measured in (("H100", [1]), ("H200", [1]), ("H100", [])):
        (meter := On()).model = model
        tune(listed(1), provider=meter, explain=True)
        assert meter.measured == measured
    assert "the device is H200, not H100" in caplog.text


def test_values_that_json_cannot_hold_come_back_as_themselves():
    space = Space(
        x=[1], dtype=[torch.float16, torch.float32], step=[abs, min], tile=[(1, (2, 3))], limit=[float("inf")]
    )
    run(space, lambda dtype, step, **_: dtype.itemsize + (step is abs))
    result, measured = run(space)
    assert measured == []
    assert result.best.config == {
        "x": 1,
        "dtype": torch.float16,
        "step": min,
        "tile": (1, (2, 3)),
        "limit": float("inf"),
    }


def test_stores_merge_by_copying(store, tmp_path):
    run(listed(1, 2), args=(1,))
    run(listed(1, 2), args=(2,), store=tmp_path)
    run(listed(1, 3), args=(1,), store=tmp_path)
    shutil.copytree(tmp_path, store, dirs_exist_ok=True)
    assert [run(listed(1, x), args=(n,))[1] for n, x in ((1, 2), (2, 2), (1, 3))] == [[]] * 3


def test_with_the_store_off_nothing_is_read_or_written(store):
    assert run(listed(1), store=False)[1] == run(listed(1), store=False)[1] == [1]
    assert not list(store.iterdir())


def test_a_function_that_cannot_be_identified_is_tuned_but_not_stored(store):
    deep = []
    for _ in range(200):
        deep = [deep]
    assert "not stored: it refers to" in run(listed(1), fn=lambda x: deep)[0].notes[0]
    assert not list(store.iterdir())


def test_a_hostile_name_stays_inside_the_store(store):
    def fn(x):
        pass

    fn.__name__ = "../../\0" + "n" * 300
    run(listed(1), fn=fn)
    assert run(listed(1), fn=fn)[1] == []
    assert len(list(store.glob("*/*/*/key.json"))) == 1
