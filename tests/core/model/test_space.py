import itertools
import pickle
import random

import numpy
import pytest
import triton
from hypothesis import given
from hypothesis import strategies as st

from tunefork import Config, Space, UsageError, pow2
from tunefork._model.space import as_space

axes = st.lists(st.integers(0, 20), min_size=1, max_size=5, unique=True) | st.builds(range, st.integers(1, 20))
spaces = st.tuples(axes, axes, axes, st.integers(1, 4))


def build(a, b, c, modulus):
    space = Space(a=a, b=b, c=c).where(lambda a, c: (a + c) % modulus == 0)
    truth = [{"a": x, "b": y, "c": z} for x, y, z in itertools.product(a, b, c) if (x + z) % modulus == 0]
    return space, truth


@given(spaces, st.integers(0, 9))
def test_listing_sampling_and_membership_agree_with_the_plain_product(parts, seed):
    space, truth = build(*parts)
    sampled = list(space.sample(random.Random(seed)))
    assert list(space) == truth
    assert len(sampled) == len(truth)
    assert set(sampled) == set(map(Config, truth))
    assert sampled == list(space.sample(random.Random(seed)))
    assert all(config in space for config in truth)
    assert {"a": -1, "b": 0, "c": 0} not in space


@given(spaces)
def test_neighbours_are_inside_the_space_and_differ_in_one_tunable(parts):
    space, truth = build(*parts)
    for config in truth[:5]:
        for neighbour in space.neighbours(config):
            assert neighbour in truth
            assert sum(neighbour[name] != config[name] for name in config) == 1


def test_neighbours_step_over_invalid_numbers_and_reach_every_category():
    space = Space(n=[8, 1, 4, 2], mode=["a", "b", "c"]).where(lambda n: n != 4)
    assert [str(config) for config in space.neighbours({"n": 2, "mode": "a"})] == [
        "n=1 mode=a",
        "n=8 mode=a",
        "n=2 mode=b",
        "n=2 mode=c",
    ]


def test_a_vast_space_is_sampled_and_walked_without_being_listed():
    space = Space(a=range(10**12), b=range(10**12)).where(lambda a: a % 7 == 0)
    sampled = list(itertools.islice(space.sample(random.Random(0)), 500))
    assert space.size == 10**24
    assert len(set(sampled)) == 500
    assert max(config["a"] for config in sampled) > 10**11
    assert 10 < len(list(space.neighbours(sampled[0]))) < 100
    assert {"a": 0.5, "b": 0} not in space


def test_a_constraint_cuts_a_whole_branch():
    assert next(iter(Space(a=[0, 1], b=range(10**12)).where(lambda a: a))) == {"a": 1, "b": 0}


def test_where_leaves_the_original_alone():
    whole = Space(a=[1, 2])
    assert (len(list(whole.where(lambda a: a > 1))), len(list(whole))) == (1, 2)


def test_pow2_includes_both_ends():
    assert (pow2(16, 128), pow2(3, 9), pow2(1, 1)) == ((16, 32, 64, 128), (4, 8), (1,))


def test_values_may_be_given_in_any_usual_way():
    space = Space(fixed="text", none=None, unordered={16, 8, 128}, array=numpy.array([1, 1, 2]), shape=[(1, 2)])
    assert dict(space.tunables) == {
        "fixed": ("text",),
        "none": (None,),
        "unordered": (8, 16, 128),
        "array": (1, 2),
        "shape": ((1, 2),),
    }


def test_an_explicit_list_keeps_its_order_and_reads_triton_configs():
    space = Space.of([{"B": 2}, triton.Config({"B": 1}, num_warps=8), {"B": 2}])
    first, second = space
    assert (first, second["B"], second["num_warps"], space.size) == ({"B": 2}, 1, 8, 2)
    assert list(space.where(lambda B: B == 2)) == [first]


def test_a_config_is_a_hashable_mapping_whatever_its_order():
    config = Config(a=1, b=2)
    assert config == {"b": 2, "a": 1} == pickle.loads(pickle.dumps(config))
    assert {config: "found"}[Config(b=2, a=1)] == "found"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Space(a=[]), "empty: a has no values"),
        (lambda: Space.of([]), "empty: the list has no configs"),
        (lambda: as_space(Space(a=[1]).where(lambda a: False)), "empty: no config meets its constraints"),
        (lambda: as_space(Space(a=range(10**9)).where(lambda a: False)), "none of 200,000 random configs"),
        (lambda: list(Space(a=[1]).where(lambda b: True)), "no configs without a call's b"),
        (lambda: Space(a=[1]).where(lambda b: True).for_call({"n": 1}), "names 'b', which is no tunable"),
        (lambda: Space(a=[1]).where(lambda b: True).for_call({"b": []}), "but b holds a list"),
        (lambda: Space.of({"a": [1, 2]}), "for a dict of tunables, write Space"),
        (lambda: Space(a=[1]).where("a > 1"), "takes a function"),
        (lambda: list(Space(a=[0]).where(lambda a: 1 / a)), "failed on a=0: ZeroDivisionError"),
        (lambda: Space(a=[[1]]), "must be hashable"),
        (lambda: Space(a=range(10**30)), "more than 2"),
        (lambda: Space.of([3]), "a config is a mapping"),
        (lambda: pow2(5, 7), "is empty"),
        (lambda: pow2(0, 4), "from 1 up"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_a_sparse_space_is_sampled_whole():
    space = Space(a=range(1, 601), b=range(1, 601), c=range(40)).where(lambda a, b: a * b == 599)
    assert sorted(tuple(config.values()) for config in space.sample(random.Random(0))) == [
        (a, 599 // a, c) for a in (1, 599) for c in range(40)
    ]
