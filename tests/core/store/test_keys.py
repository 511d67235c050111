import json
import math

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tunefork import UsageError
from tunefork._online.buckets import Buckets
from tunefork._store.keys import Key, call_key, distance

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.lists(inner, max_size=3).map(tuple),
    max_leaves=5,
)


def key(**values):
    return Key("kernel", "source", "device", "toolchain", call_key(values))


@given(VALUES)
def test_any_key_survives_strict_json(value):
    back = Key.from_json(json.loads(json.dumps(key(n=value).to_json(), allow_nan=False)))
    assert (back, back.id) == (key(n=value), key(n=value).id)


@given(VALUES, VALUES)
def test_different_values_have_different_keys(first, second):
    assert (key(n=first).id == key(n=second).id) == (repr(first) == repr(second))


def test_the_order_of_arguments_and_numpys_scalar_types_do_not_count():
    assert key(a=1, b=2).id == key(b=numpy.int64(2), a=1).id


def test_distance_counts_doublings_of_sizes_and_nothing_else():
    base = {"M": 64, "x": torch.empty(4, 8), "causal": True}

    def to(**change):
        return distance(call_key(base), call_key({**base, **change}))

    assert (to(), to(M=256), to(M=32, x=torch.empty(8, 8))) == (0, 2, 2)
    assert to(causal=False) == to(x=torch.empty(4, 8).half()) == to(x=torch.empty(32)) == to(N=1) == math.inf


def bucket(rule, size):
    return Buckets.read(rule, "bucket").apply({"n": size})["n"]


@pytest.mark.parametrize(
    ("rule", "sizes", "expected"),
    [
        ("pow2", [-3, 0, 1, 5, 8, 9, True, (3, 100)], [-3, 0, 1, 8, 8, 16, True, (4, 128)]),
        ("anchor", [0, 1, 5, 2**29, 2**29 + 1], [0, 1, 8, 2**29, 2**30]),
        ("anchor:base=5", [125, 126], [125, 625]),
        ("anchor:level=minimal", [3, 7, 100], [7, 16, 245]),
        ("anchor:level=extensive", [3, 100], [4, 130]),
        ("anchor:level=full,max=4", [100], [100]),
        ("anchor:base=0.5", [100], [107]),
        ("anchor:min=16,max=256", [2, 100, 5000], [16, 128, 256]),
        ("anchor:min=64,max=8", [100], [64]),
        ({"m": "pow2"}, [5], [5]),
        ({"n": lambda size: size // 10}, [57], [5]),
    ],
)
def test_sizes_are_rounded_by_the_rule(rule, sizes, expected):
    assert [bucket(rule, size) for size in sizes] == expected


@given(st.integers(1, 10**12), st.sampled_from(["pow2", "anchor", "anchor:base=3", "anchor:level=extensive"]))
def test_a_bucket_is_never_smaller_than_its_size_or_an_earlier_bucket(size, rule):
    assert size <= bucket(rule, size) <= bucket(rule, size + 1)


def test_an_unknown_rule_lists_the_known_ones():
    with pytest.raises(UsageError, match="bucket: unknown rule 'pow3': choose from none, pow2, anchor"):
        bucket("pow3", 1)
