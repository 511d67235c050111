import itertools

import pytest

from support.problems import make_problem
from support.scripted import Formula, tried, tune
from tunefork import Config, Heuristic, Space
from tunefork._run.heuristics import Advice

TEN = Space(x=range(10))


def heuristic(**members):
    return type("Custom", (Heuristic,), members)()


def suggesting(*values, **members):
    return heuristic(suggest=lambda self, problem: ({"x": value} for value in values), **members)


def test_suggestions_merge_in_turns_inside_the_space_and_without_repeats():
    result = tune(TEN, heuristics=[suggesting(7, 99, 5, 3), suggesting(7, 8)], max_trials=5)
    assert tried(result) == [7, 8, 5, 3, 0]


def test_suggestions_are_drawn_lazily():
    drawn = []
    endless = heuristic(suggest=lambda self, problem: (drawn.append(x) or {"x": x} for x in itertools.count()))
    assert tried(tune(Space(x=range(10**9)), heuristics=[endless], strategy="random", max_trials=2)) == [0, 1]
    assert drawn == [0, 1]
    assert len(tune(TEN, heuristics=[endless]).trials) == 10


def test_rejected_configs_never_run_and_deferred_ones_come_last():
    picky = heuristic(reject=lambda self, p, config: config["x"] == 1 and "odd", defer=lambda self, p, c: c["x"] == 0)
    result = tune(Space(x=range(3)), heuristics=[picky], max_trials=2)
    assert [(t.config["x"], t.status, t.error) for t in result.trials] == [
        (1, "rejected", "Custom: odd"),
        (2, "ok", None),
        (0, "ok", None),
    ]


SCOPES = [
    {"kernel": "mm", "op": "addmm", "device": "cuda"},
    {"kernel": "mm", "op": "addmm"},
    {"kernel": "mm", "device": "sm_90"},
    {"kernel": "mm"},
    {"op": "addmm", "device": "nvidia"},
    {"op": "addmm"},
    {"device": "cuda"},
    {"priority": lambda self, device: 100},
    {},
]


@pytest.mark.parametrize("first", range(len(SCOPES)))
def test_for_arguments_and_inputs_the_most_specific_wins_in_inductors_order(first):
    def numbered(number):
        derive, adjust = lambda self, p, c: {"shared": number, f"own{number}": 1}, lambda self, p: ((number,), {})
        return heuristic(derive=derive, adjust=adjust, **SCOPES[number])

    named = {str(number): numbered(number) for number in reversed(range(first, len(SCOPES)))}
    advice = Advice(make_problem(name="mm", op="addmm"), named)
    assert advice.problem.args == (first,)
    assert advice.derive(Config()) == {"shared": first, **{f"own{n}": 1 for n in range(first, len(SCOPES))}}


@pytest.mark.parametrize(
    "scope", [{"kernel": "other"}, {"op": "other"}, {"device": "hip"}, {"applies": lambda *_: False}]
)
def test_a_heuristic_for_something_else_is_not_used(scope):
    result = tune(TEN, heuristics=[suggesting(7, **scope)], max_trials=1)
    assert (tried(result), result.heuristics, result.notes) == ([0], (), ("heuristic Custom does not apply here",))


def test_derived_arguments_and_adjusted_inputs_reach_the_function_but_never_override_the_call():
    def fn(value, gain, x, even):
        return value, gain, even

    advisor = heuristic(
        derive=lambda self, problem, config: {"even": config["x"] % 2 == 0, "gain": "ignored", "x": "ignored"},
        adjust=lambda self, problem: ((problem.args[0] + 1,), problem.kwargs),
    )
    settings = {"args": (1,), "kwargs": {"gain": 3}, "reference": lambda value, gain: (2, 3, True), "provider": "cpu"}
    result = tune(Space(x=[1, 2]), fn=fn, heuristics=[advisor], **settings)
    assert [(trial.status, trial.derived) for trial in result.trials] == [
        ("wrong", {"even": False}),
        ("ok", {"even": True}),
    ]


@pytest.mark.parametrize("method", ["applies", "suggest", "reject", "defer", "derive", "adjust"])
def test_a_heuristic_that_raises_is_dropped_with_one_warning(caplog, method):
    result = tune(TEN, heuristics=[heuristic(**{method: lambda *_: 1 / 0}), suggesting(7)], provider=Formula())
    assert tried(result)[0] == 7
    assert len(result.trials) == 10
    assert caplog.messages == ["heuristic Custom failed, and was dropped: ZeroDivisionError: division by zero"]
