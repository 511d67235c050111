import functools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tunefork import Binary
from tunefork_kit.checks import tensors
from tunefork_kit.checks.compare import Expected
from tunefork_kit.checks.tolerance import Tolerance


def mismatch(actual, expected, *in_play):
    return Expected(expected).mismatch(actual, Tolerance.of(True, in_play))


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@given(st.integers(-30, 30))
def test_tolerances_follow_the_scale_of_the_data(exponent):
    right = normal(32, 32) * 10.0**exponent
    assert mismatch(right + normal(32, 32, seed=1) * 10.0 ** (exponent - 6), right) is None
    assert mismatch(right + normal(32, 32, seed=1) * 10.0 ** (exponent - 3), right)
    assert mismatch(torch.zeros_like(right), right)


@pytest.mark.parametrize(("dtype", "passes"), [("float32", False), ("tfloat32", True), ("float16", True)])
def test_tolerances_follow_the_narrowest_type_in_play(dtype, passes):
    a, b = normal(64, 512), normal(512, 64, seed=1)
    assert (mismatch(a.half().float() @ b.half().float(), a @ b, dtype) is None) == passes


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_dropped_block_of_a_long_sum_is_caught(dtype):
    a, b = normal(64, 4096), normal(4096, 64, seed=1)
    assert mismatch((a[:, :-16] @ b[:-16]).to(dtype), (a @ b).to(dtype))


def test_one_huge_value_does_not_excuse_errors_in_the_rest():
    right = torch.ones(10_000, dtype=torch.bfloat16)
    right[0] = 1e7
    actual = right.clone()
    actual[5000] = 1.5
    assert mismatch(actual, right) == "differs in 1 of 10,000 elements: at [5000] it is 1.5, not 1"


@pytest.mark.parametrize("expected", [math.nan, math.inf, -math.inf, 1.0])
@pytest.mark.parametrize("actual", [math.nan, math.inf, -math.inf, 1.0])
def test_nan_and_infinities_match_only_themselves(actual, expected):
    same = str(actual) == str(expected)
    assert (mismatch(torch.tensor([2.0, actual]), torch.tensor([2.0, expected])) is None) == same
    assert (mismatch(actual, expected) is None) == same


def test_an_infinity_does_not_widen_the_tolerance():
    assert mismatch(torch.tensor([1.1, math.inf]), torch.tensor([1.0, math.inf]))


def test_integers_must_be_exact_whatever_else_is_in_play():
    assert mismatch(torch.tensor([2**60 + 1]), torch.tensor([2**60]), "bfloat16")
    assert mismatch(10**9 + 1, 10**9, "bfloat16")


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_may_round_one_step_the_other_way(dtype):
    right = torch.linspace(1, 100, 64).to(dtype)
    assert mismatch((right.view(torch.uint8) + 1).view(dtype), right) is None
    assert mismatch((right.view(torch.uint8) + 5).view(dtype), right)


@pytest.mark.parametrize("shape", [(7, 30), (3, 250), (500,), (), (0, 3)])
def test_chunks_cover_every_element(monkeypatch, shape):
    monkeypatch.setattr(tensors, "_CHUNK", 100)
    right = normal(*shape)
    assert mismatch(right.clone(), right) is None
    assert (mismatch(right + 1, right) or "differs in 0 of").startswith(f"differs in {right.numel()} of")


def test_nested_outputs_name_the_part_that_differs():
    assert mismatch({"loss": (1.0, "b")}, {"loss": (1.0 + 1e-12, "a")}) == "['loss'][1] is 'b', not 'a'"
    assert "another structure" in mismatch([1, 2], [1, 2, 3])
    assert "has shape (2,), not (1, 2)" in mismatch(torch.ones(2), torch.ones(1, 2))


def test_a_relative_tolerance_leaves_indices_exact_and_an_absolute_one_reaches_them():
    expected = Expected((torch.tensor([1.0]), torch.tensor([1000]), 1000))
    assert "[1] differs" in expected.mismatch((torch.tensor([1.001]), torch.tensor([1001]), 1000), Tolerance(rtol=0.01))
    assert "[2] is 1001" in expected.mismatch((torch.tensor([1.0]), torch.tensor([1000]), 1001), Tolerance(rtol=0.01))
    assert expected.mismatch((torch.tensor([1.0]), torch.tensor([1001]), 1001), Tolerance(atol=1)) is None


def test_a_sum_of_squares_that_misses_its_tail_is_caught_in_bf16():
    squares = normal(64, 4400).square()
    assert mismatch(squares[:, :4096].sum(1), squares.sum(1), "bfloat16")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_atomic_sums_in_a_narrow_type_agree_in_any_order(dtype):
    def added(parts):
        return functools.reduce(torch.add, (part.to(dtype) for part in parts))

    parts = list(normal(32, 512, 512))
    tolerance = Tolerance.of(True, [str(dtype)]).for_binary(Binary(digest="", narrow_atomics=True))
    assert Expected(added(parts)).mismatch(added(parts[::-1]), tolerance) is None
    assert Expected(added(parts)).mismatch(added(parts[1:]), tolerance)
