"""A tuner of the tests' own, on a provider whose times are a formula."""

from unittest import mock

import attrs
import pytest

import tunefork
from tunefork import Space, TuningError, kit, testing
from tunefork._online.policy import Policy
from tunefork._run.plan import Plan

PROVIDER = testing.ScriptedProvider(lambda x: "crash" if x < 0 else 10 - x)


def function(x):
    return 0


class Ladder(kit.Tuner):
    """Each rung is the values of one attempt, and the fields of that `Attempt`."""

    def __init__(self, *rungs, wider=None):
        super().__init__({"provider": PROVIDER})
        self.rungs, self.wider, self.searched = rungs, wider, []

    def describe(self, args, kwargs, grid=None):
        return kit.Call(fn=function, args=(), kwargs={}, key={}, space=Space(x=self.rungs[0][0]))

    def attempts(self, call):
        others = [kit.Attempt(attrs.evolve(call, space=Space(x=values)), **fields) for values, fields in self.rungs[1:]]
        return [kit.Attempt(call), *others]

    def refinement(self, call, choice):
        return self.wider and kit.Attempt(attrs.evolve(call, space=Space(x=self.wider)))

    def search_with(self, call, **settings):
        self.searched.append(call.space.tunables["x"][0])
        return super().search_with(call, **settings)

    def winner(self):
        return self.pick(self.describe((), {})).config["x"]


def test_the_first_attempt_that_suits_and_works_decides_and_warns_with_the_cause(caplog):
    tuner = Ladder(
        ([-1], {}), ([5], {"suits": lambda errors: False}), ([-2], {}), ([3], {"warning": "rough"}), ([9], {})
    )
    assert (tuner.winner(), tuner.searched) == (3, [-1, -2, 3])
    assert "rough: no usable config for function: 1 crash" in caplog.text


def test_if_every_attempt_fails_the_last_ones_trials_are_raised():
    with pytest.raises(TuningError) as caught:
        Ladder(([-1], {}), ([-2], {})).winner()
    assert [trial.config for trial in caught.value.trials] == [{"x": -2}]


@pytest.mark.parametrize(("sticks", "searched"), [(True, []), (False, [-1, 3])])
def test_an_attempt_that_sticks_spares_a_later_run_those_before_it(sticks, searched):
    first, second = (Ladder(([-1], {}), ([3], {"sticks": sticks})) for _ in range(2))
    assert (first.winner(), second.winner(), second.searched) == (3, 3, searched)


@pytest.mark.parametrize(("wider", "winner"), [([2, 7], 7), ([-1], 2)], ids=["works", "fails"])
def test_a_refinement_replaces_the_winner_only_if_it_works(wider, winner):
    assert Ladder(([1, 2], {}), wider=wider).winner() == winner


def triton_call():
    from support.kernels.small_kernels import N, adder, blocks, grid, tensors

    kernel = tunefork.autotune(blocks(64, 128), ["n"])(adder())
    return lambda: kernel[grid](*tensors("cpu"), N)


CALLS = {
    "triton": triton_call,
    "python": lambda: tunefork.autotune(Space(x=[1, 2]))(function),
    "choose": lambda: tunefork.choose({"int": int, "float": float}),
}


@pytest.mark.parametrize("mode", ["tune", "frozen", "record"])
@pytest.mark.parametrize("kind", CALLS)
def test_a_cold_key_is_planned_once_and_its_settings_are_read_once(monkeypatch, kind, mode):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("TUNEFORK_MODE", mode)
    call = CALLS[kind]()
    with (
        mock.patch.object(Plan, "__init__", autospec=True, side_effect=Plan.__init__) as plans,
        mock.patch.object(Policy, "read", side_effect=Policy.read) as readings,
    ):
        call()
    assert (plans.call_count, readings.call_count) == (1, 1)
