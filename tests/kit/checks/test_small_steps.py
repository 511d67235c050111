"""An update in place that is smaller than the tolerance of the values that it is added to, as an optimizer's is."""

import numpy
import pytest
import torch
import triton
import triton.language as tl
from torch.optim.adamw import adamw
from triton.runtime.interpreter import InterpretedFunction

import tunefork
from support.problems import Boards, barred_values, tune_over

BLOCKS = [1, 2, 64, 5]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tune(fn, args, blocks=BLOCKS, **settings):
    return tune_over("block", fn, args, blocks, **settings)


def barred(result):
    return barred_values("block", result)


def descend(weights, grads, rate, block=1):
    """It drops what is left over."""
    end = len(weights) // block * block
    weights[:end] -= rate * grads[:end]


def average(weights, newest, rate, block=1):
    """So does this."""
    end = len(weights) // block * block
    weights[:end].lerp_(newest[:end], rate)


def overlap(weights, grads, rate, block=1):
    """A block of 64 takes the step twice."""
    weights -= rate * grads * (2 if block == 64 else 1)


@pytest.mark.parametrize("with_reference", [False, True], ids=["vote", "reference"])
@pytest.mark.parametrize(
    ("dtype", "rate"), [(torch.float32, 1e-6), (torch.bfloat16, 5e-5), (torch.half, 3e-4)], ids=str
)
@pytest.mark.parametrize("step", [descend, average, overlap])
def test_a_config_that_skips_or_doubles_it_is_wrong(step, dtype, rate, with_reference):
    args = torch.randn(1030, dtype=dtype), torch.randn(1030, dtype=dtype), rate
    assert barred(tune(step, args, reference=step if with_reference else None)) == [64]


@pytest.mark.parametrize("provider", ["cpu", Boards()], ids=["worker", "host bench"])
def test_so_it_is_with_other_benches_and_numpys_arrays(provider):
    weights, grads = numpy.random.default_rng(0).normal(size=(2, 1030)).astype("float32")
    assert barred(tune(descend, (weights.copy(), grads.copy(), 1e-6), provider=provider)) == [64]


def test_so_it_is_for_a_few_rows_of_a_large_table():
    def descend_rows(table, rows, grads, block):
        end = len(rows) // block * block
        table[rows[:end]] -= 1e-6 * grads[:end]

    assert barred(tune(descend_rows, (torch.randn(70_000, 64), 69_900 + torch.arange(70), torch.randn(70, 64)))) == [64]


def test_a_reference_that_returns_the_new_weights_finds_it_in_a_lone_config():
    with pytest.raises(tunefork.TuningError, match="with smaller values in weights"):
        tune(descend, (torch.randn(1030), torch.randn(1030), 1e-6), [64], reference=lambda w, g, rate: w - rate * g)


def test_a_triton_kernel_updates_every_weight_once():
    def step(Weights, Grads, n, block: tl.constexpr):
        at = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(Weights + at, tl.load(Weights + at, at < n) - 1e-5 * tl.load(Grads + at, at < n), at < n)

    configs = [triton.Config({"block": block}) for block in (64, 16, 32)]
    kernel = tunefork.autotune(configs, key=["n"], provider="cpu:isolate=false")(InterpretedFunction(step))
    weights, grads = torch.randn(96), torch.randn(96)
    expected = weights - 1e-5 * grads
    kernel[lambda meta: (96 // meta["block"],)](weights, grads, 96)
    assert [barred(result) for result in kernel.results.values()] == [[64]]
    assert weights.equal(expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_pytorchs_three_ways_of_adamw_all_pass(dtype):
    def step(weights, grads, mean, square, count, block):
        way = {"foreach": block == 2, "fused": block == 3}
        rates = {"beta1": 0.9, "beta2": 0.999, "lr": 3e-4, "weight_decay": 0.1, "eps": 1e-8}
        adamw([weights], [grads], [mean], [square], [], [count], amsgrad=False, maximize=False, **rates, **way)

    args = *torch.randn(3, 4096, dtype=dtype), 0.5 + torch.rand(4096, dtype=dtype), torch.tensor(100.0)
    result = tune(step, args, [1, 2, 3])
    assert (barred(result), result.checked, result.left_out) == ([], "vote", ())


def test_a_limit_of_the_users_holds_for_the_calls_own_values():
    assert barred(tune(descend, (torch.randn(1030), torch.randn(1030), 1e-6), check={"rtol": 1e-3})) == []


@pytest.mark.parametrize("place", range(4))
def test_a_step_by_a_sign_may_round_the_other_way(place):
    def by_sign(weights, grads, block):
        weights -= 1e-6 * (2 * (grads > 0.1) - 1)

    def reference(weights, grads):
        weights -= 1e-6 * (2 * (grads.double() > 0.1) - 1)

    grads = torch.randn(100_000)
    grads[place] = 0.1
    assert barred(tune(by_sign, (torch.randn(100_000), grads), reference=reference)) == []


def test_a_skipped_step_shows_on_weights_far_larger_than_the_rest_of_their_buffer():
    weights = torch.cat([torch.randn(1024) / 100, torch.ones(6)])
    assert barred(tune(descend, (weights, torch.randn(1030), 1e-5), [1, 2, 64], reference=descend)) == [64]


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=str)
def test_gradients_in_fp8_excuse_no_skipped_step(dtype):
    def widening(weights, grads, block=1):
        descend(weights, grads.float(), 1e-6, block)

    assert barred(tune(widening, (torch.randn(1030), torch.randn(1030).to(dtype)), [1, 2, 64], reference=widening)) == [
        64
    ]
