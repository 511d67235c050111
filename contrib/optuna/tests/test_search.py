import enum
import math
import statistics

import attrs
import optuna
import pytest
from optuna.trial import TrialState
from tunefork_optuna import Optuna

import tunefork
from tunefork import Space, Trial
from tunefork.testing import StrategyContract

# So large that a random sampler does not repeat itself.
WIDE = Space(a=range(1, 999), b=range(999))


class TestContract(StrategyContract):
    @pytest.fixture(params=["optuna", "optuna:sampler=cmaes"])
    def strategy(self, request):
        return request.param


def tried(result):
    return [trial.config for trial in result.trials]


def test_tpe_homes_in_on_the_best(tune):
    def late_median(strategy):
        return statistics.median(trial.time_us for trial in tune(strategy, WIDE, max_trials=50).trials[25:])

    assert late_median("optuna") < late_median("optuna:sampler=random") / 2


def test_the_seed_alone_decides_the_order(tune):
    first, again, other = (tried(tune(max_trials=20, width=3, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_pending_trials_are_running_ones_to_the_sampler(tune, spy):
    tune(Optuna(spy), WIDE, max_trials=12, width=4)
    assert [sum(trial.state == TrialState.RUNNING for trial in view) for view in spy.views[:6]] == [0, 1, 2, 3, 3, 3]


def test_the_sampler_sees_log_times_and_a_failure_as_the_worst(tune, spy):
    times = iter([None, math.e, 1.0])
    tune(Optuna(spy), WIDE, outcome=lambda config: next(times), max_trials=3)
    assert [trial.value for trial in spy.views[-1]] == [math.inf, 1]


def test_a_revision_reaches_the_sampler_while_others_are_pending(tune, spy):
    seen = []

    def outcome(config):
        seen.append(config)
        revisions = [Trial(seen[0], "wrong"), Trial(seen[1], "ok", math.e)] if len(seen) == 3 else []
        return [Trial(config, "ok", 1.0), *revisions]

    assert len(tune(Optuna(spy), WIDE, outcome=outcome, max_trials=6, width=2).trials) == 6
    assert [trial.value for trial in spy.views[3]] == [None, 0, 0]
    assert [trial.value for trial in spy.views[-1]] == [None, math.inf, 1, 0, 0]


@pytest.mark.parametrize("sampler", ["qmc", "cmaes", "nsgaii,arguments=population_size=4"])
def test_a_revision_does_not_make_a_sampler_lose_its_place(tune, sampler):
    def run(revise):
        seen = []

        def outcome(config):
            seen.append(config)
            # The first stays the worst, so no ranking changes.
            revisions = [Trial(seen[0], "ok", 1e9 * len(seen))] if len(seen) == 1 or revise else []
            return [Trial(config, "ok", 1 + config["a"] + config["b"]), *revisions]

        return tried(tune(f"optuna:sampler={sampler}", WIDE, outcome, max_trials=20))

    assert run(revise=True) == run(revise=False)


def test_the_users_objective_is_what_is_minimised(tune):
    def outcome(config):
        return [Trial(config, "ok", 1 + config["x"], metrics={"gain": -config["x"]})]

    result = tune(space=Space(x=range(1000)), outcome=outcome, objective="gain", max_trials=30)
    assert statistics.median(config["x"] for config in tried(result)[15:]) > 800


@attrs.frozen
class Advisor(tunefork.Heuristic):
    def suggest(self, problem):
        return ({"a": 1, "b": b} for b in range(20))

    def defer(self, problem, config):
        return config["a"] > 16


def test_the_default_and_suggestions_come_first_and_the_sampler_learns_from_them(tune, spy):
    result = tune(Optuna(spy, suggested=2), heuristics=[Advisor()], default={"a": 4, "b": 9}, max_trials=4)
    assert tried(result)[:3] == [{"a": 4, "b": 9}, {"a": 1, "b": 0}, {"a": 1, "b": 1}]
    assert [trial.params for trial in spy.views[3]] == [{"a": 2, "b": 9}, {"a": 0, "b": 0}, {"a": 0, "b": 1}]


def test_a_default_outside_the_space_is_no_fault(tune):
    assert len(tune(default={"a": 3, "b": -1}, max_trials=5).trials) == 5


def test_deferred_configs_come_last(tune):
    result = tune(space=Space(a=[1, 16, 32, 64], b=range(4)), heuristics=[Advisor()], max_trials=99)
    assert [config["a"] > 16 for config in tried(result)] == [False] * 8 + [True] * 8


def test_a_larger_budget_goes_on_from_the_stored_trials(tune, tmp_path):
    first, second = (tune(max_trials=count, store=tmp_path) for count in (12, 20))
    assert set(tried(first)) < set(tried(second))
    assert (second.reused > 0, len(second.trials)) == (True, 20)


class Colour(enum.Enum):
    RED, BLUE = range(2)


SMALL_SPACES = {
    "one config": Space(a=[1]),
    "no tunables": Space(),
    "constrained": Space(a=range(9), b=range(9, 0, -2)).where(lambda a, b: a == b),
    "ragged list": Space.of([{"a": 1}, {"a": 2, "b": None}, {"b": "x", "c": 1.5}, {"a": 1, "b": "x"}]),
    "constrained list": Space.of([{"a": a, "b": -a} for a in range(9)]).where(lambda a: a % 2),
    "any values": Space(a=[(1, 2), object(), Colour.RED, len, None, "x", 3, math.nan], b=[True, False]),
    "floats": Space(a=[0.5, math.inf, -1, 10**400]),
    "sparse": Space(a=range(200), b=range(200)).where(lambda a: a % 70 == 0).where(lambda a, b: a == b),
}


@pytest.mark.parametrize("sampler", ["tpe", "cmaes", "bruteforce"])
@pytest.mark.parametrize("name", SMALL_SPACES)
def test_a_small_space_is_covered_exactly(tune, name, sampler):
    space = SMALL_SPACES[name]
    result = tune(f"optuna:sampler={sampler}", space, lambda config: 1.0, width=3)
    assert set(tried(result)) == set(space)


def test_a_huge_sparse_space_wastes_no_trial(tune):
    space = Space(a=range(1 << 62), **{name: range(100) for name in "bcdef"}).where(lambda b, c: b == c)
    result = tune(space=space, outcome=lambda config: 1 + config["d"], max_trials=25, default=next(iter(space)))
    assert [trial.status for trial in result.trials] == ["ok"] * 25


def test_a_sampler_that_repeats_itself_is_led_outwards_until_the_space_ends(tune):
    class Stuck(optuna.samplers.RandomSampler):
        def sample_independent(self, study, trial, name, distribution):
            return 0

    result = tune(Optuna(Stuck), Space(a=[8, 1, 4, 2]), lambda config: 1.0, budget=60)
    assert [config["a"] for config in tried(result)] == [1, 2, 4, 8]


def test_with_no_budget_it_stops_when_gains_do(tune):
    times = iter([9, 8, 8, 7, 6.99, *[7] * 99])
    assert len(tune("optuna:patience=5", outcome=lambda config: next(times)).trials) == 4 + 5
    assert len(tune("optuna:patience=5", outcome=lambda config: 1.0, max_trials=15).trials) == 15


def test_it_gives_up_on_a_huge_space_where_nothing_works(tune):
    with pytest.raises(tunefork.TuningError) as caught:
        tune("optuna:patience=2", Space(a=range(10**9)), lambda config: None)
    assert len(caught.value.trials) == 20


def test_it_gives_up_when_all_is_rejected_though_that_costs_no_budget(tune):
    @attrs.frozen
    class Refuser(tunefork.Heuristic):
        def reject(self, problem, config):
            return "no"

    with pytest.raises(tunefork.TuningError) as caught:
        tune("optuna:sampler=random", Space(a=range(10**9)), heuristics=[Refuser()], max_trials=5)
    assert len(caught.value.trials) == 500
