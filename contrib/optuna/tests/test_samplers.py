import logging
import subprocess
import sys
import warnings

import optuna
import pytest
from optuna import samplers
from tunefork_optuna import Optuna
from tunefork_optuna.samplers import make_sampler

import tunefork
from tunefork import Space, UsageError, testing


@pytest.mark.parametrize(
    "choice", ["cmaes", "cma-es", "CmaEsSampler", "optuna.samplers:CmaEsSampler", "optuna.samplers.CmaEsSampler"]
)
def test_a_sampler_has_several_spellings(choice):
    assert type(make_sampler(choice, "", 0)) is samplers.CmaEsSampler


@pytest.mark.parametrize("sampler", ["cmaes", "qmc", "nsgaiii", "gp,arguments=n_startup_trials=9"])
def test_each_sampler_copes_with_failures_categories_and_pending_trials_in_silence(tune, sampler, capfd, recwarn):
    space = Space(a=range(50), b=[1, 2, 4], c=["x", "y"])
    result = tune(
        f"optuna:sampler={sampler}",
        space,
        lambda config: None if config["b"] == 4 else 1.0 + config["a"],
        2,
        max_trials=12,
    )
    assert len(result.trials) == 12
    assert [str(each.message) for each in recwarn if each.category is not DeprecationWarning] == []
    assert capfd.readouterr() == ("", "")


def test_arguments_reach_the_class_and_may_set_the_seed(tune):
    first, second = (tune("optuna:arguments=seed=3 n_startup_trials=99", max_trials=3, seed=seed) for seed in (0, 1))
    assert first.trials == second.trials


def test_an_instance_serves_many_runs_alike(tune):
    strategy = Optuna(samplers.NSGAIISampler(population_size=4, seed=1))
    assert tune(strategy, max_trials=12).trials == tune(strategy, max_trials=12).trials


@pytest.mark.parametrize("width", [1, 3])
def test_a_grid_is_kept_to(tune, width):
    result = tune(Optuna(samplers.GridSampler({"a": [2, 64], "b": [5, 7]})), width=width)
    assert sorted(tuple(trial.config.values()) for trial in result.trials) == [(2, 5), (2, 7), (64, 5), (64, 7)]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_fixed_values_are_kept_to_and_their_repeats_end(tune):
    sampler = samplers.PartialFixedSampler({"a": 64}, samplers.RandomSampler(0))
    result = tune(Optuna(sampler), Space(a=[1, 64], b=range(4)).where(lambda b: b != 2), max_trials=99)
    assert sorted(tuple(trial.config.values()) for trial in result.trials) == [(64, 0), (64, 1), (64, 3)]


def test_a_value_outside_the_space_is_a_usage_error(tune):
    with pytest.raises(UsageError, match="the sampler chose b=99"):
        tune(Optuna(samplers.GridSampler({"a": [1], "b": [99]})))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("sampler=tpee", "unknown sampler 'tpee': choose from .*cmaes"),
        ("sampler=nowhere:Sampler", "cannot load the sampler 'nowhere:Sampler'"),
        ("sampler=fractions:Fraction", "gives a Fraction, which is no Optuna sampler"),
        ("sampler=7", "must be a name"),
        ("sampler=grid", "cannot make the sampler GridSampler.*search_space"),
        ("arguments=colour=red", "cannot make the sampler TPESampler.*colour"),
        ("arguments=fast", "must be key=value"),
        ("patience=0", "patience"),
    ],
)
def test_mistakes_are_named_before_anything_is_measured(tune, options, message):
    with pytest.raises(UsageError, match=message):
        tune(f"optuna:{options}", outcome=pytest.fail, default={"a": 1, "b": 1})


def test_a_missing_dependency_is_named_before_anything_is_measured(tune, monkeypatch):
    monkeypatch.setitem(sys.modules, "cmaes", None)
    with pytest.raises(UsageError, match="CmaEsSampler needs cmaes: pip install cmaes"):
        tune("optuna:sampler=cmaes", outcome=pytest.fail)


def test_a_dependency_of_an_unknown_sampler_is_named_when_it_is_missed(tune):
    class Needy(samplers.RandomSampler):
        def before_trial(self, study, trial):
            __import__("absent_package")

    with pytest.raises(UsageError, match=r"not installed.*absent_package"):
        tune(Optuna(Needy))


@pytest.mark.parametrize(("level", "heard"), [(logging.INFO, False), (logging.DEBUG, True)])
def test_the_users_logging_holds_between_proposals_and_afterwards(tune, caplog, level, heard):
    logger, filters, during = logging.getLogger("optuna"), list(warnings.filters), []
    logger.addHandler(caplog.handler)
    try:
        with caplog.at_level(level, "optuna"):
            tune(outcome=lambda config: during.append(optuna.logging.get_verbosity()) or 1.0, max_trials=2)
            assert [*during, optuna.logging.get_verbosity()] == [level] * 3
    finally:
        logger.removeHandler(caplog.handler)
    assert bool(caplog.records) == heard
    assert warnings.filters == filters


def test_listing_strategies_does_not_import_optuna():
    code = "import sys, tunefork; tunefork.installed(tunefork.Strategy)['optuna']; sys.exit('optuna' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_grid_may_hold_tuples():
    strategy = Optuna(samplers.GridSampler({"a": [1], "b": [(3, 4)]}))
    provider, space = testing.ScriptedProvider(lambda a, b: 1.0), {"a": [1, 2], "b": [(1, 2), (3, 4)]}
    assert tunefork.tune(dict, space=space, strategy=strategy, provider=provider).best.config == {"a": 1, "b": (3, 4)}
