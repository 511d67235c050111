"""What a key that was never tuned runs with. Each function here returns its config."""

import math

import pytest

import tunefork
from support.problems import H100
from support.scripted import Meter
from tunefork import Heuristic, Space, pow2, testing

WIDTHS = Space(x=pow2(1, 1024))


def fitting(n, x):
    """The best width is an eighth of the size."""
    return 1 + abs(math.log2(8 * x / n))


class Fitting(Heuristic):
    def estimate(self, problem, config):
        return fitting(problem.shape["n"], config["x"])


def kernel(n, **config):
    return config


def tuned(n, cost, space=WIDTHS, **settings):
    return tunefork.autotune(space, ["n"], provider=Meter(cost), **settings)(kernel)(n)


def guessed(n, space=WIDTHS, **settings):
    meter = Meter()
    config = tunefork.autotune(space, ["n"], provider=meter, mode="frozen", **settings)(kernel)(n)
    assert meter.measured == []
    return config


def test_estimates_carry_a_neighbours_times_over_to_this_shape():
    tuned(64, lambda x: fitting(64, x))
    assert (guessed(1024), guessed(1024, heuristics=[Fitting()])) == ({"x": 8}, {"x": 128})


def test_what_the_estimates_leave_out_comes_from_the_store():
    space = Space(x=pow2(1, 128), way=["a", "b", "c"])
    tuned(64, lambda x, way: fitting(64, x) * (1 if way == "c" else 1.3), space)
    assert guessed(256, space, heuristics=[Fitting()]) == {"x": 32, "way": "c"}


def test_between_two_shapes_a_config_that_suits_both_beats_their_winners():
    space = Space(x=[1, 2, 3])
    tuned(16, lambda x: {1: 1.0, 2: 1.02, 3: 2.0}[x], space)
    tuned(64, lambda x: {1: 2.0, 2: 1.02, 3: 1.0}[x], space)
    assert guessed(32, space) == {"x": 2}


def test_the_guess_is_the_searchs_first_trial():
    space = Space(x=pow2(1, 128), y=range(8))
    for n in (16, 512):
        tuned(n, lambda x, y, n=n: fitting(n, x) + abs(y - 2) / 10, space, heuristics=[Fitting()])
    guess = guessed(128, space, heuristics=[Fitting()])
    assert guess == tuned(128, lambda x, y: 1, space, heuristics=[Fitting()], max_trials=1) == {"x": 16, "y": 2}


@pytest.mark.parametrize("status", ["wrong", "unstable", "crash"])
def test_a_config_that_was_unsafe_at_a_farther_shape_is_not_guessed(status):
    tuned(16, lambda x: x)
    tuned(4096, lambda x: status if x == 1 else x)
    assert guessed(20) == {"x": 2}


def test_a_config_that_has_never_run_does_not_replace_one_that_has():
    tuned(64, lambda x: fitting(64, x), Space(x=[4, 8, 16]))
    assert guessed(4096, heuristics=[Fitting()])["x"] <= 16
    assert tuned(4096, lambda x: 1, heuristics=[Fitting()], strategy="model", max_trials=1) == {"x": 512}


def test_a_value_that_only_a_farther_shape_has_tried_is_not_guessed():
    tuned(16, lambda x: fitting(16, x))
    tuned(512, lambda x: fitting(512, x), Space(x=[64, 128]))
    assert guessed(128, heuristics=[Fitting()]) == {"x": 64}


@pytest.mark.parametrize(("outcome", "guess"), [(9.0, {"x": 16, "y": 1}), ("wrong", {"x": 16, "y": 0})])
def test_once_any_config_was_wrong_only_those_that_passed_at_the_nearest_shape_will_do(outcome, guess):
    space, nearest = Space(x=[1, 16, 64], y=[0, 1]), [{"x": 16, "y": 0}, {"x": 64, "y": 1}]
    tuned(250, lambda x, y: fitting(250, x) * (2 - y), nearest)
    tuned(64, lambda x, y: outcome if x == 1 else fitting(64, x) * (2 - y), space)
    assert guessed(128, space, heuristics=[Fitting()]) == guess


def test_if_every_config_was_wrong_somewhere_the_nearest_winner_is_left():
    space = Space(x=[16, 1024])
    for n in (16, 1024):
        tuned(n, lambda x, n=n: 1 if x == n else "wrong", space)
    assert (guessed(20, space), guessed(900, space)) == ({"x": 16}, {"x": 1024})


def test_an_objective_is_predicted_by_its_own_figures():
    class Metered(Meter):
        def run(self, problem, feed):
            for config in feed:
                yield tunefork.Trial(config, "ok", config["x"], metrics={"joules": abs(config["x"] - 32) - 5})

    settings = {"objective": "joules", "heuristics": [Fitting()]}
    tunefork.autotune(WIDTHS, ["n"], provider=Metered(), **settings)(kernel)(64)
    assert guessed(16, **settings) == {"x": 32}


def test_with_nothing_stored_it_takes_the_default_else_the_middle_of_a_long_space():
    space = Space(x=[8, 1, 4, 2, 16], y=range(9))
    assert guessed(8, space) == {"x": 4, "y": 4}
    assert guessed(8, space, default={"x": 1, "y": 8}) == {"x": 1, "y": 8}
    assert guessed(8, space, heuristics=[Fitting()]) == {"x": 1, "y": 4}
    assert guessed(8, Space(x=[8, 1, 4])) == {"x": 8}


def test_of_a_list_of_tiles_it_takes_the_best_by_estimate():
    tiles = [{"BLOCK_M": rows, "BLOCK_N": 64, "BLOCK_K": 64, "GROUP_M": 8} for rows in (16, 32, 128)]
    tune = tunefork.autotune(tiles, ["M"], provider=testing.ScriptedProvider(device=H100), mode="frozen")
    matmul = tune(lambda M, N, K, **config: config["BLOCK_M"])
    assert (matmul(8, 4096, 4096), matmul(8192, 4096, 4096)) == (16, 128)
