import math

import pytest

from support.scripted import tried, tune
from tunefork import Heuristic, Space, pow2

NAMES = ["auto", "evolution", "exhaustive", "local", "model", "random"]
SMALL = Space(x=range(6), y=["a", "b"]).where(lambda x, y: (x, y) != (2, "a"))
BOWL = Space(a=pow2(1, 512), b=pow2(1, 512), c=range(10), d=[False, True])


def bowl(a, b, c, d):
    return "launch_error" if a * b > 65536 else 1 + (math.log2(a) - 7) ** 2 + (math.log2(b) - 2) ** 2 + (c - 4) ** 2 + d


class DeferZero(Heuristic):
    def defer(self, problem, config):
        return config["x"] == 0


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("name", NAMES)
def test_with_room_to_spare_every_config_is_tried_once_and_the_deferred_last(name, width):
    result = tune(SMALL, lambda x, y: x + 1, width, strategy=name, max_trials=99, heuristics=[DeferZero()])
    assert sorted(map(str, (trial.config for trial in result.trials))) == sorted(map(str, SMALL))
    assert tried(result)[-2:] == [0, 0]


@pytest.mark.parametrize("name", ["evolution", "local", "model", "random"])
def test_a_seed_repeats_a_search_of_a_billion_configs(name):
    space = Space(x=range(1000), y=range(1000), z=range(1000))
    first, again, other = (
        tried(tune(space, lambda x, y, z: 1 + x + y + z, strategy=name, max_trials=30, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("width", [1, 16])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["evolution", "local", "model"])
def test_it_gets_to_the_bottom_and_stops_by_itself(name, seed, width):
    result = tune(BOWL, bowl, width, strategy=name, seed=seed)
    assert result.best.config == {"a": 128, "b": 4, "c": 4, "d": False}
    assert len(result.trials) < BOWL.size / 4


def test_local_crosses_a_long_range_in_few_trials():
    result = tune(Space(x=range(10**6)), lambda x: 1 + abs(x - 654_321), strategy="local", max_trials=600)
    assert result.best.config == {"x": 654_321}


@pytest.mark.parametrize("name", ["evolution", "local", "model"])
def test_it_keeps_looking_while_everything_fails(name):
    assert tune(Space(x=range(90)), lambda x: 1.0 if x == 37 else "crash", strategy=name).best.config == {"x": 37}


def test_auto_is_exhaustive_only_on_a_short_space_that_the_budget_covers():
    assert tried(tune(Space(x=range(128)), lambda x: 1 + x)) == list(range(128))
    assert tune(Space(x=range(128)), lambda x: 200 - x, max_trials=20).best.config == {"x": 127}
    assert len(tune(Space.of({"x": x} for x in range(500)), lambda x: 1 + x).trials) < 200
