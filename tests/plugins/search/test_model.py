import math
import statistics
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.scripted import Formula, Meter, tried, tune
from tunefork import Heuristic, Provider, Space, Trial, TuningError, pow2
from tunefork_search.model.gaussian_process import Process
from tunefork_search.model.products import times

TILES = Space(a=pow2(1, 512), b=pow2(1, 512), c=range(10), order=["rows", "columns", "spiral"], fused=[False, True])


def valley(a, b, c, order, fused, at=6):
    shape = (math.log2(a) - at) ** 2 + (math.log2(b) - 3) ** 2 + (c - 4) ** 2
    return (10 + shape) * {"columns": 1}.get(order, 1.5) * (1 if fused else 1.3)


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_best_of_thousands_in_tens_of_trials(seed, width):
    assert tune(TILES, valley, width, strategy="model", max_trials=60, seed=seed).best.time_us == 10


def test_it_keeps_to_constraints_in_a_space_too_large_to_list():
    space = Space(x=range(1, 10**6), y=range(1, 10**6), z=pow2(1, 2**20)).where(lambda x, y: x <= y)
    result = tune(
        space, lambda x, y, z: 1 + abs(math.log(x / 5000)) + abs(math.log(z / 64)), strategy="model", max_trials=80
    )
    assert {trial.status for trial in result.trials} == {"ok"}
    assert result.best.time_us < 1.3


def test_it_learns_to_stay_away_from_failures():
    result = tune(TILES, lambda **c: "crash" if c["b"] > 16 else valley(**c), strategy="model", max_trials=60)
    # Half of the space fails, and the best config lies two steps from the edge.
    assert sum(trial.status == "crash" for trial in result.trials[20:]) <= 8


def test_of_equal_promise_it_prefers_the_quick_compile():
    class Dear(Provider):
        def run(self, problem, feed):
            for config in feed:
                yield Trial(config, "ok", 1.0, compile_s=0.01 * config["a"])

    result = tune(TILES, provider=Dear(), strategy="model")
    assert statistics.median(tried(result, "a")[12:]) <= 4


@pytest.mark.parametrize(("peak", "trials"), [(6, 12), (1, 70)], ids=["a good estimate", "a misleading one"])
def test_an_estimate_speeds_it_up_and_cannot_hide_the_best(peak, trials):
    class Guess(Heuristic):
        def estimate(self, problem, config):
            return valley(**config, at=peak)

    assert tune(TILES, valley, strategy="model", heuristics=[Guess()], max_trials=trials).best.time_us == 10


@pytest.mark.parametrize(
    "change",
    [{"args": (96, "half")}, {"args": (64, "float")}, {"fn": lambda n, kind, **config: 1}],
    ids=["shape", "value", "source"],
)
def test_it_starts_from_related_searches_in_the_store(change):
    first = {"fn": lambda n, kind, **config: 0, "args": (64, "half")}
    tune(TILES, provider=Meter(valley), max_trials=60, **first)
    assert tune(TILES, provider=Meter(valley), max_trials=3, **{**first, **change}).best.time_us == 10
    assert tune(TILES, provider=Meter(valley), max_trials=3, **{**first, **change}, store=False).best.time_us > 10


def test_the_nearest_shape_counts_most():
    for n, at in ((16, 2), (4096, 8)):
        tune(TILES, args=(n,), provider=Meter(lambda at=at, **config: valley(**config, at=at)), max_trials=60)
    assert [tried(tune(TILES, args=(n,), provider=Meter(valley), max_trials=1), "a") for n in (3000, 20)] == [
        [256],
        [4],
    ]


VALUES = st.lists(
    st.none() | st.booleans() | st.integers(-5, 10**20) | st.floats() | st.text(max_size=1), min_size=1, max_size=4
)


@settings(max_examples=40)
@given(
    st.dictionaries(st.sampled_from("xyz"), VALUES.filter(lambda values: all(v == v for v in values)), min_size=1),
    st.booleans(),
)
def test_any_space_is_searched_to_its_end(tunables, ragged):
    space = Space(**tunables)
    if ragged:
        space = Space.of([*space, {"other": 1}])
    result = tune(space, lambda **config: 1 + len(str(config)), strategy="model", max_trials=99, store=False)
    assert (result.stopped, len(result.trials)) == ("done", space.size)


def test_it_gets_past_a_heuristic_that_rejects_nearly_everything():
    class Picky(Heuristic):
        def reject(self, problem, config):
            return "no" if config["x"] % 5000 != 1234 else None

    result = tune(Space(x=range(10**9)), strategy="model", heuristics=[Picky()], max_trials=1)
    assert len(result.trials) > 200
    assert result.best.config["x"] % 5000 == 1234


def test_a_long_search_goes_on_past_the_size_of_the_model():
    assert (
        len(tune(Space(x=range(25), y=range(20)), lambda x, y: 1 + x + y, strategy="model", max_trials=999).trials)
        == 500
    )


def test_adding_points_one_by_one_predicts_as_a_fresh_start_does():
    rng, predictions = np.random.default_rng(0), []
    features, trends, values = rng.random((40, 3), "f"), rng.random((40, 2), "f"), rng.random(6)
    for stepwise in (True, False):
        process = Process(np.arange(3), np.ones(3), 2)
        process.extend(features[:20], trends[:20])
        for point in range(6 * stepwise):
            process.add(point)
        process.extend(features[20:], trends[20:])
        if not stepwise:
            process.condition_on(list(range(6)))
        predictions.append(process.predict(values))
    np.testing.assert_allclose(*predictions, atol=1e-3)


class Metered(Formula):
    def run(self, problem, feed):
        for config in feed:
            yield Trial(config, "ok", 1 + config["x"], metrics={"joules": abs(config["x"] - 170) - 5})


@pytest.mark.parametrize("name", ["evolution", "local", "model"])
def test_the_user_picks_what_to_minimise(name):
    result = tune(Space(x=range(200)), provider=Metered(), strategy=name, objective="joules", max_trials=80)
    assert result.best.config == {"x": 170}


def test_an_unknown_objective_ends_the_search_and_lists_the_metrics():
    with pytest.raises(TuningError, match="no trial has the objective 'watts': choose from time, joules") as caught:
        tune(Space(x=range(100)), provider=Metered(), objective="watts")
    assert len(caught.value.trials) == 3


class Flat(Formula):
    def run(self, problem, feed):
        for config in feed:
            yield Trial(config, "ok", valley(**config), metrics={"spills": 0})


def test_time_leads_the_search_where_the_objective_is_tied():
    assert tune(TILES, provider=Flat(), strategy="model", objective="spills").best.time_us == 10


def test_from_a_default_it_takes_single_steps_first():
    default = {"a": 32, "b": 8, "c": 5, "order": "columns", "fused": True}
    result = tune(TILES, valley, 8, default=default, max_trials=24)
    assert {trial.config for trial in result.trials[1:10]} == set(TILES.neighbours(default))
    assert result.best.time_us == 10


def test_under_a_time_budget_a_short_space_is_searched_outward_too():
    result = tune(Space(x=range(10), y=range(10)), default={"x": 7, "y": 7}, budget=60)
    assert [abs(trial.config["x"] - 7) + abs(trial.config["y"] - 7) for trial in result.trials[:5]] == [0, 1, 1, 1, 1]


def test_under_a_time_budget_a_short_space_starts_from_the_prediction_too():
    space = Space(x=range(1, 65))
    tune(space, args=(16,), provider=Meter(lambda x: 1 + abs(x - 50)))
    assert tried(tune(space, args=(32,), provider=Meter(), budget=60))[:3] == [50, 1, 2]


@pytest.mark.parametrize(("left", "right"), [((3, 4), (4, 5)), ((4,), (4, 5)), ((3, 4), (4,)), ((0, 4), (4, 5))])
def test_its_products_are_numpys(left, right):
    left, right = (np.random.default_rng(0).random(shape) for shape in (left, right))
    np.testing.assert_allclose(times(left, right), left @ right)


WATCHING_OTHER_THREADS = """
import threading, time, numpy, psutil, tunefork

class Sums(tunefork.Provider):
    def run(self, problem, feed):
        time.sleep(0.5)  # BLAS's threads also spin as they start.
        before = ticks_of_others()
        while (config := feed.take()) is not None:
            yield tunefork.Trial(config, "ok", sum(config.values()))
        print(ticks_of_others() - before)

def ticks_of_others():
    others = (each for each in psutil.Process().threads() if each.id != threading.get_native_id())
    return sum(round(100 * (each.user_time + each.system_time)) for each in others)

space = tunefork.Space(**{name: range(1, 9) for name in "abcdefghijkl"})
tunefork.tune(lambda **config: 0, (), space=space, provider=Sums(), strategy="model", max_trials=60, store=False)
"""


def test_it_wakes_none_of_the_threads_of_blas_which_would_spin_on_the_compiles_cores(monkeypatch):
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    run = subprocess.run([sys.executable, "-c", WATCHING_OTHER_THREADS], capture_output=True, text=True, check=True)
    assert int(run.stdout) <= 1
