import time

import pytest
import torch

import tunefork
from tunefork import TuneforkError, TuningError, UsageError
from tunefork_python.groups import batches, read_groups


def slow_when(condition):
    def double(x, gain=2):
        time.sleep(0.02 * condition(x))
        return x * gain

    return double


quick, slow = slow_when(lambda x: False), slow_when(lambda x: True)


def broken(x):
    raise NotImplementedError("no kernel for this shape")


def winners(chooser):
    return [result.best.config["implementation"] for result in chooser.results.values()]


def test_the_fastest_implementation_is_chosen_for_each_key_once():
    double = tunefork.choose({"short": slow_when(lambda x: len(x) > 4), "long": slow_when(lambda x: len(x) <= 4)})
    for size in (2, 8, 2, 8):
        assert double(torch.ones(size)).tolist() == [2] * size
    assert winners(double) == ["short", "long"]


def test_the_callers_tensor_sees_exactly_one_call():
    increment = tunefork.choose({"add": lambda x: x.add_(1), "subtract": lambda x: x.sub_(-1)})
    assert increment(torch.zeros(2)).tolist() == [1, 1]


def test_a_key_of_names_ignores_the_other_shapes_but_not_dtypes():
    double = tunefork.choose({"only": quick}, key=["gain"])
    for x, gain in [(torch.ones(2), 2), (torch.ones(9), 2), (torch.ones(2), 3), (torch.ones(2).double(), 2)]:
        double(x, gain=gain)
    assert len(double.results) == 3


def test_a_fast_implementation_that_disagrees_with_the_others_loses():
    double = tunefork.choose({"cheat": lambda x: x, "slow": slow, "also slow": slow})
    assert double(torch.ones(1)).item() == 2
    assert next(iter(double.results.values())).trials[0].status == "wrong"


def test_two_that_disagree_are_an_error_unless_a_reference_decides():
    implementations = {"cheat": lambda x: x, "slow": slow}
    with pytest.raises(TuneforkError, match=r"=cheat; implementation=slow\) disagree on return"):
        tunefork.choose(implementations)(torch.ones(1))
    assert tunefork.choose(implementations, reference=quick)(torch.ones(1)).item() == 2


def test_they_are_one_at_every_start_and_frozen_mode_runs_the_first():
    implementations = {"slow": slow, "cheat": lambda x: x}
    for _ in range(2):
        with pytest.raises(TuneforkError, match="no majority says which is right"):
            tunefork.choose(implementations)(torch.ones(1))
    assert tunefork.choose(implementations, mode="frozen")(torch.ones(1)).item() == 2


def test_two_that_fill_a_whole_workspace_differently_need_their_outputs_named():
    implementations = {"one": lambda x, w: 2 * w.copy_(x), "other": lambda x, w: 1 * w.copy_(2 * x)}
    with pytest.raises(TuneforkError, match=r"disagree on w.*name the real outputs="):
        tunefork.choose(implementations)(torch.arange(1.0, 3), torch.zeros(2))
    assert tunefork.choose(implementations, outputs=["return"])(torch.arange(1.0, 3), torch.zeros(2)).tolist() == [2, 4]


def test_the_first_batch_with_a_success_ends_the_tuning():
    groups = [(2, ["broken"]), (1, ["slow"]), (0, ["quick"])]
    double = tunefork.choose({"quick": quick, "slow": slow, "broken": broken}, groups=groups)
    double(torch.ones(1))
    (result,) = double.results.values()
    assert [(t.config["implementation"], t.status) for t in result.trials] == [
        ("broken", "launch_error"),
        ("slow", "ok"),
    ]


def test_with_no_success_the_error_carries_every_batch():
    with pytest.raises(TuningError, match="2 launch_error"):
        tunefork.choose({"a": broken, "b": broken}, groups=[(0, {"a": 1, "b": 0})])(1)
    with pytest.raises(UsageError, match="negative priority"):
        tunefork.choose({"a": quick}, groups=[(lambda x: -x, ["a"])])(1)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([], ["abcd"]),
        ([(1, {"a": 0, "b": 5}), (2, ["c"])], ["cd", "b", "a"]),
        ([(1, ["a"]), (1, ["b"]), (0, ["c", "d"])], ["ab", "cd"]),
        ([(-1, ["a"]), (1, {"b": -1, "c": 0, "d": 0})], ["cd"]),
        ([(2, ["a"]), (1, ["a", "b", "c", "d"])], ["a", "bcd"]),
    ],
    ids=["none", "ungrouped join the first", "equal groups merge", "negative skips", "none runs twice"],
)
def test_batches_follow_group_priority_then_member_priority(groups, expected):
    assert ["".join(batch) for batch in batches("abcd", read_groups(groups, "abcd"), int)] == expected


def test_an_inner_choice_is_tuned_in_the_warm_up_and_never_while_the_outer_one_is_timed():
    inner = tunefork.choose({"slow": slow, "quick": quick})
    calls = []

    def outer(x):
        calls.append(len(inner.results))
        assert calls == [0] + [1] * (len(calls) - 1)
        return inner(x)

    (trial,) = tunefork.tune(outer, space={"x": [1]}, reference=lambda: 2).trials
    assert (trial.status, trial.metrics) == ("ok", {})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"implementations": {}}, "a dict of functions"),
        ({"implementations": {"a": 3}}, "cannot tune a int"),
        ({"key": ["y"]}, "key names 'y', but the parameters are x, gain"),
        ({"groups": [(1, ["b"])]}, "a group names 'b'"),
        ({"groups": ["a"]}, "a group is a pair"),
        ({"timers": "clock"}, "no setting 'timers'"),
    ],
)
def test_bad_arguments_are_refused_before_any_call(arguments, message):
    with pytest.raises(UsageError, match=message):
        tunefork.choose(**{"implementations": {"a": quick}, **arguments})
