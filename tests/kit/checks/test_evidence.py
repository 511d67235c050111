"""Verdicts that rest on evidence: the tolerance, split votes, weak data, and the default's bits."""

import os

import numpy
import pytest
import torch

import tunefork
from support.problems import Boards, barred_values, tune_over


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def tune(fn, args, ways, **settings):
    return tune_over("way", fn, args, ways, **settings)


def barred(result):
    return barred_values("way", result)


def tiled_sums(x, out, way):
    """Row sums, by tiles of `way`. It drops what is left over."""
    out.copy_(sum(x[:, at : at + way].float().sum(1) for at in range(0, x.shape[1] // way * way, way)))


@pytest.mark.parametrize("reference", [None, lambda x, out: x.double().sum(1)], ids=["vote", "reference"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn], ids=str)
def test_a_narrow_argument_does_not_loosen_an_fp32_output(dtype, reference):
    x = (1 + torch.rand(8, 1000)).to(dtype)
    result = tune(tiled_sums, (x, torch.zeros(8)), [996, 10, 20, 50], reference=reference)
    assert barred(result) == [996]


@pytest.mark.parametrize("reference", [None, lambda x: x.double() * 3], ids=["vote", "reference"])
def test_a_narrow_output_may_round_but_not_be_two_percent_off(reference):
    def triple(x, way):
        return x + x + x if way == "sums" else (x.float() * way).to(x.dtype)

    assert barred(tune(triple, (torch.randn(4096).bfloat16(),), [3.06, 3, "sums"], reference=reference)) == [3.06]


def test_an_error_that_every_config_shares_is_taken_for_rounding_within_the_widest_limit():
    def rounded(x, way):
        return (x * 1.7).float().sum(1) + way * 1e-6

    x = torch.randn(128, 64).bfloat16()
    assert barred(tune(rounded, (x,), [0, 1], reference=lambda x: x.double().sum(1) * 1.7)) == []


def test_configs_that_differ_only_where_the_problem_is_ill_conditioned_all_pass():
    def variance(x, way):
        mean = sum(part.sum(1) for part in x.chunk(abs(way), 1)) / x.shape[1]
        return sum((part * part).sum(1) for part in x.chunk(abs(way), 1)) / x.shape[1] - mean * mean

    result = tune(variance, (60 + torch.randn(64, 840),), [1, -1, 7, 30])
    assert (barred(result), result.checked) == ([], "vote")


SOFTMAXES = {
    "stable": lambda x: x.softmax(-1),
    "divide": lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
    "multiply": lambda x: x.exp() * x.exp().sum(-1, keepdim=True).reciprocal(),
}


@pytest.mark.parametrize("shift", [100, 86, -200], ids=["all overflow", "some overflow", "underflow"])
def test_a_finite_answer_beats_a_majority_that_overflows(shift):
    x = shift + torch.randn(16, 32)
    assert barred(tune(lambda x, way: SOFTMAXES[way](x), (x,), ["divide", "multiply", "stable"])) == [
        "divide",
        "multiply",
    ]


def test_a_config_that_skips_an_element_does_not_beat_the_right_infinity():
    def logarithm(x, out, way):
        out[way // 2 :] = x[way // 2 :].log()

    assert barred(tune(logarithm, (torch.arange(8.0), torch.zeros(8)), [2, 0, 1])) == [2]


def test_nan_that_comes_from_the_inputs_is_right():
    x = torch.tensor([1.0, float("nan"), 3.0])
    assert barred(tune(lambda x, way: x.nan_to_num() if way == 2 else x + 0, (x,), [2, 0, 1])) == [2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize(("ways", "losers"), [([1, 2, 4, 8], [2, 4, 8]), ([2, 1, -1], [1, -1])])
def test_where_some_add_and_others_overwrite_the_first_config_decides(ways, losers, dtype):
    def split_sum(x, out, way):
        if abs(way) == 1:
            out.zero_()
        for part in x.chunk(abs(way), 1):
            out += part.sum(1)

    result = tune(split_sum, ((10 * torch.randn(4, 64)).to(dtype), torch.full((4,), 50, dtype=dtype)), ways)
    assert barred(result) == losers
    assert "some configs add to out and others overwrite it" in " ".join(result.notes)


def test_a_majority_that_drops_the_tail_loses_to_the_one_config_that_reads_it():
    result = tune(tiled_sums, (torch.randn(4, 1100), torch.zeros(4)), [256, 512, 1024, 100])
    assert barred(result) == [256, 512, 1024]
    assert "does not depend on the end of x" in result.trials[0].error
    assert result.checked is None  # Nothing agrees with the one that is left.


def test_a_lone_config_is_not_said_to_disagree_with_others():
    result = tune(tiled_sums, (torch.randn(4, 1100), torch.zeros(4)), [100])
    assert result.checked is None
    assert any(note.endswith("was not checked: only one config ran") for note in result.notes)


def test_a_config_that_reads_past_a_length_does_not_win_by_reading_more():
    def prefix_sum(x, n, way):
        return x[: -(-n // way) * way].sum()

    assert barred(tune(prefix_sum, (torch.randn(128), 96), [128, 32, 16])) == [128]


COMBINED = {"sum": torch.sum, "max": torch.amax, "logsumexp": torch.logsumexp}


@pytest.mark.parametrize("start", [torch.zeros, torch.randn], ids=["zeroed", "junk"])
@pytest.mark.parametrize("how", COMBINED)
def test_a_result_for_each_tile_is_no_fault_but_a_missing_tile_is(how, start):
    def by_tile(x, parts, way):
        tiles = x.split(abs(way), 1)[: -1 if way < 0 else None]
        for index, tile in enumerate(tiles):
            parts[:, index] = COMBINED[how](tile, 1)

    result = tune(by_tile, (torch.randn(32, 128), start(32, 8)), [16, 32, 64, 128, -16, -32])
    assert (barred(result), result.checked) == ([-16, -32], "vote")


def test_the_values_of_a_split_are_left_out_beside_their_partial_weights():
    def split_attention(scores, values, partial, weights, way):
        for index, (some, theirs) in enumerate(zip(scores.chunk(abs(way), 1), values.chunk(abs(way)), strict=True)):
            partial[:, index], weights[:, index] = some.softmax(1) @ theirs, some.logsumexp(1)

    args = torch.randn(8, 64), torch.randn(64, 4), torch.zeros(8, 8, 4), torch.zeros(8, 8)
    for outputs in (None, ["partial", "weights"]):
        result = tune(split_attention, args, [2, -2, 4, 8], outputs=outputs)
        assert (barred(result), result.left_out, result.tied) == ([], ("partial",), ())


def test_rows_that_add_up_to_one_are_not_taken_for_partial_sums():
    def softmax(x, lengths, out, way):
        out[:, :way] = x[:, :way].softmax(1)

    assert barred(tune(softmax, (torch.randn(8, 40), torch.tensor([40]), torch.zeros(8, 40)), [32, 64, 128])) == [32]


@pytest.mark.parametrize("reference", [None, lambda x, out: x.sum(1)], ids=["vote", "reference"])
@pytest.mark.parametrize("provider", ["cpu", "cpu:isolate=false", Boards()], ids=["worker", "here", "HostBench"])
def test_a_call_on_zeros_is_checked_again_on_other_values(provider, reference):
    args = torch.zeros(4, 100), torch.zeros(4)
    result = tune(tiled_sums, args, [64, 10, 20], reference=reference, provider=provider)
    assert (barred(result), result.checked) == ([64], "reference" if reference else "vote")
    assert result.trials[0].error.startswith("with random values in x, ")
    assert not any(each.any() for each in args)


@pytest.mark.parametrize("make", [torch.ones, numpy.ones, lambda n: torch.ones(1).expand(n).clone()])
def test_a_constant_weight_beside_real_data_is_redrawn_and_indices_are_not(make):
    def gather(x, weight, index, way):
        assert index.tolist() == [0] * 8
        return x[index] * torch.as_tensor(weight if way else weight[:1])

    assert barred(tune(gather, (torch.randn(8), make(8), torch.zeros(8, dtype=torch.long)), [0, 1, 2])) == [0]


def test_an_accumulator_stays_zero_while_inputs_are_redrawn():
    def total(x, out, way):
        out += x.sum(1)

    assert barred(tune(total, (torch.zeros(4, 8), torch.zeros(4)), [0, 1], reference=lambda x, out: x.sum(1))) == []


def test_zeros_that_are_updated_in_place_are_redrawn():
    result = tune(lambda x, way: x.mul_(way).shape, (torch.zeros(8),), [3, 2], reference=lambda x: x.mul_(2).shape)
    assert barred(result) == [3]


def test_a_redraw_keeps_to_the_values_that_the_reference_takes():
    def root(x, way):
        return (x.sqrt() if way == 0 else x.abs().sqrt()) * (1 + (way == 2))

    assert barred(tune(root, (torch.zeros(64),), [0, 1, 2], reference=torch.sqrt)) == [2]


def test_a_reference_that_ignores_its_arguments_bars_nobody_on_other_values_and_claims_no_check():
    expected = torch.zeros(4)
    result = tune(tiled_sums, (torch.zeros(4, 100), torch.ones(4)), [10, 20], reference=lambda x, out: expected)
    assert (barred(result), result.checked) == ([], None)
    assert any("x held only one value" in note for note in result.notes)


@pytest.mark.parametrize("reference", [None, lambda x, out: x.sum(1)], ids=["alone", "with a reference"])
def test_bits_admits_only_what_the_default_gives_bit_for_bit(reference):
    def sums(x, out, way):
        tiled_sums(x, out, abs(way))

    args = torch.randn(64, 1000), torch.zeros(64)
    result = tune(sums, args, [10, -10, 20, -20, 50], check="bits", default={"way": 20}, reference=reference)
    assert barred(result) == [10, -10, 50]
    assert result.checked == ("reference" if reference else "bits")
    assert "its bits are not the default's" in result.trials[1].error


def test_bits_that_agree_by_chance_are_found_out():
    whole_numbers = torch.arange(64_000.0).reshape(64, 1000) % 7
    assert barred(tune(tiled_sums, (whole_numbers, torch.zeros(64)), [10, 20], check="bits")) == [20]


VERIFIED = {
    "overflows": (lambda x, out: out.copy_(SOFTMAXES["divide"](x)), "with its inputs times 64"),
    "adds": (lambda x, out: out.add_(x.softmax(-1)), "with junk in out beforehand"),
    "skips zeros": (lambda x, out: out.copy_(x.softmax(-1).where(x.softmax(-1) > 0, out)), "with its inputs times 64"),
    "starts at zero": (
        lambda x, out: out.copy_(SOFTMAXES["divide"](x - x.amax(-1, keepdim=True).clamp(min=0))),
        "with x far below zero",
    ),
}


@pytest.mark.parametrize("fault", VERIFIED)
def test_verify_tries_large_inputs_and_dirty_outputs(fault):
    def softmax(x, out, way):
        VERIFIED[way][0](x, out) if way in VERIFIED else out.copy_(x.softmax(-1))

    kernel = tunefork.Kernel(
        fn=softmax,
        space={"way": ["right", fault]},
        make_args=lambda shape, dtype, place: (torch.randn(4, shape["N"]), torch.zeros(4, shape["N"])),
        shape={"N": 32},
        reference=lambda x, out: x.double().softmax(-1),
        outputs=["out"],
    )
    (failure,) = tunefork.verify(kernel, shape={"N": 32}, provider="cpu:isolate=false").failures
    assert (failure.config["way"], failure.error.partition(",")[0]) == (fault, VERIFIED[fault][1])


def test_verify_tries_tiny_inputs():
    kernel = tunefork.Kernel(
        fn=lambda x, eps: x * (x.square().mean() + eps).rsqrt(),
        space={"eps": [1e-6, 0.0]},
        make_args=lambda shape, dtype, place: (torch.randn(shape["N"]),),
        shape={"N": 64},
        reference=lambda x: x * (x.square().mean() + 1e-6).rsqrt(),
    )
    (failure,) = tunefork.verify(kernel, shape={"N": 64}, provider="cpu:isolate=false").failures
    assert failure.config == {"eps": 0.0}


@pytest.mark.parametrize(
    "reference", [None, lambda x: torch.rms_norm(x.double(), [96], eps=1e-5)], ids=["vote", "fp64"]
)
def test_an_error_near_rounding_is_a_fault_if_it_grows_at_another_magnitude(reference):
    def normalise(x, way):
        squares = sum(part.square().sum(1, keepdim=True) for part in x.split(abs(way), 1))
        return x * (squares / 96 + (1e-5 if way > 0 else 0)).rsqrt()

    assert barred(tune(normalise, (torch.randn(32, 96),), [-32, 1, 32, 96], reference=reference)) == [-32]


@pytest.mark.parametrize("start", [torch.zeros, torch.ones])
def test_constant_data_that_is_normalised_in_place_beside_real_weights_is_redrawn(start):
    def normalise(x, weight, scales, way=8):
        scales.copy_((x[:, :way].square().mean(1) + 1).rsqrt())
        x.mul_(scales[:, None] * weight)

    assert barred(tune(normalise, (start(4, 8), torch.randn(8), torch.zeros(4)), [6, 8, 16])) == [6]


def test_logits_that_become_their_own_gradient_are_redrawn_beside_integer_labels():
    def gradient(logits, labels, way):
        logits.copy_((logits if way else logits.flip(1)).softmax(1) - torch.eye(8)[labels])

    assert barred(tune(gradient, (torch.zeros(4, 8), torch.arange(4)), [0, 1, 2])) == [0]


def test_a_config_that_crashes_on_redrawn_values_does_not_spare_the_others():
    def total(x, out, way):
        if way == 1 and x.any():
            os.abort()
        tiled_sums(x, out, way)

    assert barred(tune(total, (torch.zeros(4, 100), torch.ones(4)), [1, 64, 10, 20], provider="cpu")) == [1, 64]


def test_a_small_length_is_no_dropped_tail():
    def first_rows(x, n, way):
        return x[: n if way else None].sum(0)

    assert barred(tune(first_rows, (torch.randn(64, 16), 5), [0, 1, 2])) == [0]


@pytest.mark.parametrize("misplace", [lambda rows: rows % 8, lambda rows: rows // 2 * 2], ids=["first", "even"])
def test_a_sum_into_the_wrong_rows_is_not_taken_for_partial_sums(misplace):
    def scatter(x, rows, out, way):
        out.index_add_(0, rows if way else misplace(rows), x)

    assert barred(tune(scatter, (torch.randn(64, 4), torch.arange(64) % 16, torch.zeros(16, 4)), [0, 1, 2, 3])) == [0]


def test_more_splits_than_there_is_work_for_are_partial_sums_too():
    def split_sum(x, parts, way):
        for index, tile in enumerate(x.split(16, 1)):
            parts[:, index % way] += tile.sum(1)

    assert barred(tune(split_sum, (torch.randn(8, 64), torch.zeros(8, 32)), [1, 2, 4, 8, 16, 32])) == []


def test_the_counts_of_a_split_are_partial_results_though_no_input_moves_them():
    def moments(x, counts, means, way):
        for index, part in enumerate(x.chunk(abs(way), 1)):
            counts[:, index], means[:, index] = part.shape[1], part.mean(1)

    assert barred(tune(moments, (torch.randn(8, 64), torch.zeros(8, 8), torch.zeros(8, 8)), [2, -2, 4, 8])) == []


@pytest.mark.parametrize(("ways", "losers"), [([1, 2, 0], [0]), ([0, 1, 2], [1, 2])])
def test_whether_an_infinite_input_may_give_nan_is_not_decided_against_the_first_config_and_the_count(ways, losers):
    x = torch.tensor([1.0, -float("inf"), 3.0])
    assert barred(tune(lambda x, way: x * 0 if way else (x * 0).nan_to_num(), (x,), ways)) == losers


@pytest.mark.parametrize("reference", [None, lambda x: x.double() * 3], ids=["vote", "reference"])
def test_a_few_narrow_elements_that_are_four_percent_off_are_a_fault(reference):
    def triple(x, way):
        return torch.cat([x[:960].float() * 3, x[960:].float() * (3 if way else 3.12)]).to(x.dtype)

    assert barred(tune(triple, ((1 + torch.rand(1000)).bfloat16(),), [0, 1, 2], reference=reference)) == [0]


def test_an_optimisers_first_step_is_checked_on_a_state_that_is_not_zero():
    def step(gradient, momentum, way=1):
        momentum.mul_(0.9 if way else 0.5).add_(gradient)

    assert barred(tune(step, (torch.randn(64), torch.zeros(64)), [0, 1, 2], reference=step)) == [0]


@pytest.mark.parametrize("make", [torch.randn, torch.zeros])
def test_a_float_mask_of_ones_is_redrawn_as_a_mask(make):
    def masked(x, mask, way):
        return (x * (mask if way else mask[:1])).sum(1)

    result = tune(masked, (make(8, 16), torch.ones(8, 16)), [0, 1, 2], reference=lambda x, m: x.where(m != 0, 0).sum(1))
    assert (barred(result), result.checked) == ([0], "reference")


def test_bits_finds_an_order_of_summing_that_a_narrow_output_mostly_hides():
    def sums(x, way):
        return sum(part.float().sum(1) for part in x.split(abs(way), 1)).to(x.dtype)

    assert barred(tune(sums, (torch.randn(16, 1024).bfloat16(),), [64, -64, 128, 256], check="bits")) == [128, 256]


def divergence(x, y):
    return (x.softmax(1) * (x.log_softmax(1) - y.log_softmax(1))).sum(1)


@pytest.mark.parametrize(
    ("fn", "reference", "second"),
    [
        (divergence, lambda x, y: divergence(x.double(), y.double()), torch.randn),
        (lambda x, y: x.where(y != 0, 0).sum(1), lambda x, y: (x * y).sum(1), lambda *s: torch.rand(*s).round()),
    ],
    ids=["an answer that cancels", "a mask"],
)
def test_verify_does_not_accuse_right_code_at_other_magnitudes(fn, reference, second):
    kernel = tunefork.Kernel(
        fn=lambda x, y, way: fn(x, y),
        space={"way": [0, 1]},
        make_args=lambda shape, dtype, place: (torch.randn(4, shape["N"]), second(4, shape["N"])),
        shape={"N": 64},
        reference=reference,
    )
    assert not tunefork.verify(kernel, shape={"N": 64}, provider="cpu:isolate=false").failures


def test_an_answer_of_zeros_from_a_nearly_empty_cache_is_checked_on_other_values():
    cache = torch.zeros(256)
    cache[-16:] = torch.arange(16)
    space, reference = tunefork.Space(start=[1, 0]), lambda cache: 2 * cache[:64]
    result = tunefork.tune(lambda cache, start: 2 * cache[start:][:64], (cache,), space=space, reference=reference)
    assert {trial.config["start"]: trial.status for trial in result.trials} == {1: "wrong", 0: "ok"}


@pytest.mark.parametrize("reference", [False, True], ids=["vote", "reference"])
@pytest.mark.parametrize("fill", [-1e4, -1e9, 1e30, torch.finfo().min])
@pytest.mark.parametrize("how", ["stored", "added"])
def test_a_large_value_that_masks_half_of_an_output_does_not_hide_a_fault_in_the_rest(how, fill, reference):
    def scores(q, k, way=1):
        mask, product = torch.full((32, 32), fill).triu(1), q @ k.T * (1 if way else 1.05)
        return product + mask if how == "added" else product.tril() + mask

    args = torch.randn(32, 4), torch.randn(32, 4)
    assert barred(tune(scores, args, [0, 1, 2], reference=scores if reference else None)) == [0]


def random_bits(*shape):
    """What `torch.empty` holds where quantised weights have been."""
    return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32).view(torch.float32)


@pytest.mark.parametrize("check", ["vote", "reference", "as written"])
def test_nor_do_leftovers_in_a_part_that_nobody_writes(check):
    def double(x, out, way=1):
        out[:, :16] = x * (2 if way else 2.1)

    settings = {"reference": {"reference": double}, "as written": {"default": {"way": 1}}}.get(check, {})
    assert barred(tune(double, (torch.randn(32, 16), random_bits(32, 64)), [0, 1, 2], **settings)) == [0]


def test_large_sums_that_cancel_are_still_held_to_the_size_of_their_neighbours():
    def sums(x, way):
        return sum(part.sum(2) for part in x.split(way, 2))

    x = 1e7 * torch.randn(16, 32, 64)
    x[0] -= x[0].mean(1, keepdim=True)
    result = tune(sums, (x,), [4, 16, 64], reference=lambda x: x.double().sum(2))
    assert (barred(result), result.checked) == ([], "reference")


LEFTOVERS = {"zeroed": torch.zeros, "junk": torch.randn, "bits": random_bits, "huge": lambda *s: torch.full(s, 1e30)}


@pytest.mark.parametrize("start", LEFTOVERS)
@pytest.mark.parametrize("live", [slice(0), slice(1), slice(-1, None)], ids=["no row", "first row", "last row"])
def test_partial_sums_of_a_gradient_that_is_nearly_all_zeros_are_no_tie(live, start):
    def weight_gradient(x, dy, parts, way):
        for index, tile in enumerate((x * dy).split(way)):
            parts[index] = tile.sum(0)

    dy = torch.zeros(128, 8)
    dy[live] = torch.randn(128, 8)[live]
    result = tune(weight_gradient, (torch.randn(128, 8), dy, LEFTOVERS[start](8, 8)), [16, 32, 64, 128])
    assert (barred(result), result.checked, result.tied) == ([], "vote", ())


def test_a_config_that_leaves_junk_where_the_answer_is_zero_is_not_taken_for_partial_sums():
    def double(x, out, way):
        rows = slice(None) if way else x.any(1)
        out[rows] = 2 * x[rows]

    x = torch.zeros(16, 8)
    x[:4] = torch.randn(4, 8)
    assert barred(tune(double, (x, torch.randn(16, 8)), [0, 1, 2])) == [0]


@pytest.mark.parametrize("start", LEFTOVERS)
def test_so_are_the_partial_sums_of_a_triangle_no_fault(start):
    def column_sums(x, parts, way):
        for index, tile in enumerate(x.tril().split(abs(way))):
            parts[index] = tile.sum(0)

    result = tune(column_sums, (torch.randn(64, 64), LEFTOVERS[start](8, 64)), [8, 16, 64, -64])
    assert (barred(result), result.checked, result.tied) == ([], "vote", ())


@pytest.mark.parametrize("ways", [[1, 2], [2, -2, 1, -1]], ids=str)
@pytest.mark.parametrize("seed", range(8))
def test_an_output_of_which_a_wrong_stride_fills_half_is_no_scratch_and_holds_no_partial_maxima(ways, seed):
    def statistics(x, top, mean, way):
        top.copy_(x.amax(1))
        for row in range(len(x)):
            mean[row // abs(way)] = x[row].mean()

    torch.manual_seed(seed)
    assert tune(statistics, (torch.randn(64, 16), torch.zeros(64), torch.zeros(64)), ways).tied == ("mean",)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_largest_magnitude_of_each_tile_is_a_partial_result(dtype):
    def amax(x, parts, way):
        parts[: len(x) // way] = x.abs().view(-1, way).amax(1)

    result = tune(amax, (torch.randn(4096, dtype=dtype), torch.zeros(64, dtype=dtype)), [64, 256, 4096])
    assert (barred(result), result.checked) == ([], "vote")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
def test_a_large_workspace_whose_values_meet_by_chance_is_still_scratch(dtype):
    def double(x, out, scratch, way):
        scratch[:way] = 20 * (x[:way] + x.roll(way + 1)[:way]).sin()
        out.copy_(2 * x)

    args = torch.randn(8192), torch.zeros(8192), torch.zeros(8192, dtype=dtype)
    result = tune(double, args, [2048, 8192])
    assert (barred(result), result.left_out, result.tied) == ([], ("scratch",), ())


@pytest.mark.parametrize("missing", [2, 100, 300])
@pytest.mark.parametrize("sign", [1, -1], ids=["positive", "of both signs"])
def test_a_shifted_output_with_a_few_zeros_more_holds_no_partial_results(sign, missing):
    def double(x, lengths, out, way):
        out.copy_(2 * x)
        if way == 2:
            out[:-missing], out[-missing:] = 2 * x[1 : len(x) - missing + 1], 0

    x = torch.randn(4096, dtype=torch.bfloat16)
    args = x.where(x > 0, -sign * x), torch.tensor([4096]), torch.zeros_like(x)
    assert tune(double, args, [1, 2]).tied == ("out",)


def test_a_config_with_a_race_does_not_show_that_the_others_drop_a_tail():
    def double(x, unused, out, way):
        out.copy_(2 * x + (way == 3) * int.from_bytes(os.urandom(3), "little"))

    assert barred(tune(double, (torch.randn(50), torch.randn(50), torch.zeros(50)), [1, 2, 3])) == [3]


def test_an_index_is_not_poisoned_where_the_answer_is_the_zeros_that_an_output_held(tmp_path):
    def gather(x, rows, out, way):
        (tmp_path / f"lowest row {int(rows.min())}").touch()
        out.copy_(x[rows])

    assert barred(tune(gather, (torch.zeros(50), torch.arange(50), torch.zeros(50)), [1, 2])) == []
    assert [each.name for each in tmp_path.glob("lowest*")] == ["lowest row 0"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("faulty", [[], [64]], ids=["all right", "one reads half of each tile"])
def test_a_short_last_tile_that_configs_share_does_not_make_their_parts_minima(faulty, dtype, seed):
    def by_tile(x, out, way):
        for index, tile in enumerate(x.split(way, 1)):
            out[:, index] = tile[:, : 32 if way in faulty else way].logsumexp(1)

    torch.manual_seed(seed)
    args = torch.randn(8, 400), torch.full((8, 25), -torch.inf, dtype=dtype)
    result = tune(by_tile, args, [16, 32, 64, 128])
    assert (barred(result), result.checked) == (faulty, "vote")


def test_the_minimum_of_each_tile_is_a_partial_result():
    def by_tile(x, out, way):
        for index, tile in enumerate(x.split(way, 1)):
            out[:, index] = tile.amin(1)

    torch.manual_seed(0)
    result = tune(by_tile, (torch.randn(8, 400), torch.full((8, 25), torch.inf)), [16, 64, 256])
    assert (barred(result), result.checked) == ([], "vote")
