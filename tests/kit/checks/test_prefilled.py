"""An output that holds the answer from the start, as reused memory does, beside another that changes."""

import numpy
import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction

import tunefork
from support.problems import Boards, barred_values, tune_over
from tunefork import kit

BLOCKS = [64, 128, 8]


def tune(fn, args, blocks=BLOCKS, **settings):
    return tune_over("block", fn, args, blocks, **settings)


def barred(result):
    return barred_values("block", result)


def copied(x, out, top, block):
    """It is right only if one block holds the whole row."""
    out[:block] = x[:block]
    top[0] = x.max()


def in_place(x, out, top):
    copied(x, out, top, len(x))


CHECKS = {
    "vote": {},
    "bits": {"check": "bits", "default": {"block": 64}},
    "reference in place": {"reference": in_place},
    "reference that returns": {"reference": lambda x, out, top: (x.clone(), x.max()[None])},
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("blocks", [BLOCKS, BLOCKS[::-1]], ids=["wrong last", "wrong first"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_config_that_skips_part_of_it_is_wrong(check, blocks, dtype):
    x = torch.randn(50, dtype=dtype)
    result = tune(copied, (x, x.clone(), torch.zeros(1, dtype=dtype)), blocks, **CHECKS[check])
    assert (barred(result), result.left_out) == ([8], ())


@pytest.mark.parametrize("provider", ["cpu", Boards()], ids=["worker", "host bench"])
@pytest.mark.parametrize("check", ["vote", "reference in place"])
def test_so_it_is_with_other_benches_and_numpys_arrays(provider, check):
    x = numpy.random.default_rng(0).normal(size=50)
    assert barred(tune(copied, (x, x.copy(), numpy.zeros(1)), provider=provider, **CHECKS[check])) == [8]


def test_so_it_is_in_a_triton_kernel():
    def double(X, Out, First, n, block: tl.constexpr):
        at = tl.arange(0, block)
        tl.store(Out + at, 2 * tl.load(X + at, at < n), at < n)
        tl.store(First, tl.load(X))

    configs = [triton.Config({"block": block}) for block in BLOCKS]
    kernel = tunefork.autotune(configs, key=["n"], provider="cpu:isolate=false")(InterpretedFunction(double))
    kernel[(1,)](x := torch.randn(50), 2 * x, torch.zeros(1), 50)
    assert [barred(result) for result in kernel.results.values()] == [[8]]


@pytest.mark.parametrize("earlier", [None, 2, 64, "nan"])
def test_it_counts_as_agreed_beside_a_workspace_that_holds_anything(earlier):
    def double(x, out, scratch, block):
        scratch[:block] = x.sum() + torch.arange(1, block + 1) * block + block**2
        out.copy_(2 * x)

    x, scratch = torch.randn(64), torch.full((64,), torch.nan if earlier == "nan" else 0.0)
    if isinstance(earlier, int):
        double(x, torch.zeros(64), scratch, earlier)
    result = tune(double, (x, 2 * x, scratch), [2, 64])
    assert (barred(result), result.checked, result.left_out, result.tied) == ([], "vote", ("scratch",), ())


def test_only_one_run_each_of_two_configs_sees_a_mark(tmp_path):
    def total(x, block):
        with open(tmp_path / "runs", "a") as runs:
            print("given" if x.equal(torch.arange(1.0, 9)) else "marked", file=runs)
        return x.sum()

    assert barred(tune(total, (torch.arange(1.0, 9),))) == []
    assert (tmp_path / "runs").read_text().count("marked") == 2


def test_a_config_that_refuses_a_marked_input_is_not_blamed():
    def strict(x, block):
        assert x.equal(x.round())
        return 2 * x

    result = tune(strict, (torch.arange(1.0, 9),))
    assert (barred(result), result.checked) == ([], "vote")


def test_it_is_found_though_the_code_needs_its_input_exact():
    def strict(x, out, top, block):
        assert abs(float(x.sum()) - 1) < 1e-5
        copied(x, out, top, block)

    x = torch.randn(50).softmax(0)
    assert barred(tune(strict, (x, x.clone(), torch.zeros(1)))) == [8]


@pytest.mark.parametrize("blocks", [[64, 10, 25], [10, 25, 64], [40, 10, 25, 30]], ids=str)
def test_it_is_found_though_the_first_or_last_config_skips_all_of_it_or_both_skip_some(blocks):
    def by_whole_tiles(x, out, top, block):
        copied(x, out, top, len(x) // block * block)

    x = torch.randn(50)
    result = tune(by_whole_tiles, (x, x.clone(), torch.zeros(1)), blocks, reference=in_place)
    assert barred(result) == [block for block in blocks if 50 % block]


@pytest.mark.parametrize("with_count", [False, True], ids=["alone", "beside another output"])
def test_an_accumulator_of_zeros_is_not_poisoned_though_one_config_overwrites_it(with_count):
    def total(x, lengths, out, count, block):
        """A block of 8 drops what is left over."""
        count.fill_(len(x) * with_count)
        if block == 1:
            out.copy_(x.sum(0))
        else:
            out += x[: len(x) // block * block].sum(0)

    args = torch.zeros(20, 4), torch.tensor([20]), torch.zeros(4), torch.zeros(1)
    assert barred(tune(total, args, [1, 2, 4, 8])) == [8]


def test_nor_is_a_flag_that_one_config_stores_and_another_only_raises():
    def unscale(x, found_inf, block):
        if block == 1 or x.isinf().any():
            found_inf.copy_(x.isinf().any())
        return x / 2

    result = tune(unscale, (torch.randn(50), torch.zeros(1)), [1, 2])
    assert (barred(result), result.checked, result.left_out) == ([], "vote", ())


def test_a_lock_gets_no_mark(tmp_path):
    def locked(x, lock, block):
        if lock.item():
            (tmp_path / "waited").touch()
        return 2 * x

    assert tune(locked, (torch.randn(50), torch.zeros(1))).checked == "vote"
    assert not (tmp_path / "waited").exists()


def test_a_host_bench_marks_an_expanded_input():
    result = tune(lambda x, bias, block: x + bias, (torch.randn(4, 8), torch.randn(8).expand(4, 8)), provider=Boards())
    assert (barred(result), result.checked) == ([], "vote")


def test_it_is_found_though_the_first_and_last_config_skip_its_start():
    def shifted(x, out, top, block):
        out[block % 2 * 4 :] = x[block % 2 * 4 :]
        top[0] = x.max()

    x = torch.randn(50)
    assert barred(tune(shifted, (x, x.clone(), torch.zeros(1)), [1, 2, 3], reference=in_place)) == [1, 3]


def doubled(x, out, block=1):
    """It drops what is left over."""
    out[: len(x) // block * block] = 2 * x[: len(x) // block * block]


@pytest.mark.parametrize("reference", [doubled, lambda x, out: 2 * x], ids=["in place", "returns"])
@pytest.mark.parametrize("provider", ["cpu", "cpu:isolate=false"])
def test_a_winner_does_not_pass_at_a_new_size_on_the_answer_that_a_longer_batch_has_left(reference, provider):
    class LargeIsFast(kit.WrappedProvider):
        def open(self, problem, feed):
            bench = kit.WrappedBench(super().open(problem, feed))
            bench.sample = lambda config, count: [1000 / config["block"]] * count
            return bench

    settings = {"reference": reference, "bucket": "pow2", "provider": LargeIsFast(provider)}
    function = tunefork.autotune([{"block": 2}, {"block": 64}], **settings)(doubled)
    x, out = torch.randn(256), torch.zeros(256)
    function(x, out)
    function(x[:250], out[:250])
    function(x := torch.randn(250), out := torch.zeros(250))
    assert out.equal(2 * x)


@pytest.mark.parametrize("check", ["vote", "reference", "bits"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=str)
def test_a_config_that_skips_rows_of_a_cache_that_holds_them_already_is_wrong(dtype, check):
    def append(keys, slots, cache, block=1):
        count = len(keys) // block * block
        cache[slots[:count]] = (20 * keys[:count]).to(dtype)

    args = torch.randn(10, 4), torch.arange(10) + 3, (20 * torch.randn(64, 4)).to(dtype)
    append(*args)
    settings = {"reference": {"reference": append}, "bits": {"check": "bits"}}.get(check, {})
    result = tune(append, args, [1, 8, 2, 5], **settings)
    assert (barred(result), result.checked) == ([8], check)


def test_two_configs_that_differ_only_there_are_tied():
    def append(keys, cache, block):
        doubled(keys, cache[3:], block)

    append(keys := torch.randn(10), cache := torch.randn(64), 1)
    result = tune(append, (keys, cache), [1, 8])
    assert result.tied or barred(result) == [8]


@pytest.mark.parametrize("drift", [0, 1e-6], ids=["the same answer", "one that differs by rounding"])
def test_a_triangle_beside_the_callers_own_fill_is_no_fault(drift):
    def scores(x, out, block):
        out.copy_((2 * x).where(lower, out))

    def reference(x, out):
        return (2 * x).where(lower, -1e4)

    torch.manual_seed(0)
    lower, x = torch.ones(8, 8).tril().bool(), torch.randn(8, 8)
    result = tune(scores, (x, reference(x * (1 + drift), None)), reference=reference)
    assert (barred(result), result.checked) == ([], "reference")


def test_other_inputs_keep_a_symmetry_that_right_configs_rely_on():
    def row_sums(x, out, block):
        out[: len(x)] = x.sum(block % 2)

    x = torch.randn(8, 8)
    row_sums(x := x + x.T, out := torch.randn(12), 1)
    result = tune(row_sums, (x, out), [1, 2, 3, 4])
    assert (barred(result), result.checked, result.tied) == ([], "vote", ())


@pytest.mark.parametrize("with_scale", [False, True], ids=["alone", "beside an output that halving moves"])
def test_a_skip_is_found_in_an_answer_that_ignores_the_inputs_scale(with_scale):
    def normed(x, out, scale, block=1):
        count = len(x) // block * block
        out[:count] = (x / (x.norm() + 1e-6))[:count]
        if with_scale:
            scale[0] = x.norm()

    normed(*(args := (torch.randn(50), torch.randn(64), torch.zeros(1))))
    assert barred(tune(normed, args, [1, 8, 2], reference=normed)) == [8]


def test_a_skip_is_found_in_place_on_data_that_needs_no_change():
    def clamp(x, block=1):
        x[: len(x) // block * block].clamp_(-1, 1)

    assert barred(tune(clamp, (torch.linspace(0.9, 1, 63),), [1, 32, 3], reference=clamp)) == [32]


def test_a_note_says_if_no_other_inputs_are_to_be_had():
    def append(keys, cache, block=1):
        doubled(keys, cache, block)

    append(keys := torch.randn(10), answer := torch.randn(64))
    result = tune(append, (keys, answer * (1 + 1e-6 * (torch.arange(64) < 10))), [1, 2], reference=lambda *_: answer)
    assert any("may have held the answer already, and no check was possible" in note for note in result.notes)


def test_a_wrong_config_that_changes_nothing_costs_no_round_on_other_inputs(tmp_path):
    def double(x, out, block=1):
        if x.allclose(given / 2):
            (tmp_path / "other").touch()
        if block != 8:
            out.copy_(2 * x)

    given = torch.randn(50)
    assert barred(tune(double, (given.clone(), torch.zeros(50)), [8, 1, 2], reference=double)) == [8]
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize(
    "unread",
    [torch.ones(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2), torch.ones(0), torch.ones(3, 0)],
    ids=["fp4", "empty", "empty rows"],
)
def test_an_input_of_a_packed_type_or_with_no_element_is_no_obstacle(unread):
    def append(keys, unread, cache, block=1):
        doubled(keys, cache, block)

    append(*(args := (torch.randn(10), unread, torch.randn(64))))
    assert barred(tune(append, args, [1, 8, 2], reference=append)) == [8]


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_a_vote_on_an_unsigned_output_may_split(dtype):
    def rounded(x, out, block):
        out.copy_((10 * x.abs() + (block == 8)).long())

    assert barred(tune(rounded, (torch.randn(50), torch.zeros(50, dtype=dtype)))) == [8]


def test_an_fp4_output_is_compared_by_its_bytes():
    def packed(x, out, block):
        out.view(torch.uint8)[:block] = (10 * x.abs() + 1).to(torch.uint8)[:block]

    assert barred(tune(packed, (torch.randn(50), torch.zeros(50, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)))) == [
        8
    ]


@pytest.mark.parametrize("check", ["vote", "reference"])
@pytest.mark.parametrize("provider", ["cpu:isolate=false", Boards()], ids=["copies", "host bench"])
def test_a_skip_is_found_in_integers_beside_a_float_output(provider, check):
    def quantize(x, codes, scale, block=1):
        scale[0], count = 0.05, len(x) // block * block
        codes[:count] = (x[:count] / 0.05).to(torch.int8)

    torch.manual_seed(0)
    quantize(*(args := (torch.randn(1000), torch.zeros(1000, dtype=torch.int8), torch.zeros(1))))
    settings = {"reference": quantize} if check == "reference" else {}
    assert barred(tune(quantize, args, [1, 2, 16], provider=provider, **settings)) == [16]


@pytest.mark.parametrize("blocks", [[64], [64, 32]], ids=str)
def test_a_reference_may_return_values_and_indices_that_the_outputs_hold(blocks):
    def row_maxima(x, values, indices, block):
        values[:], indices[:] = x.max(1)

    x = torch.randn(20, 32)
    result = tune(row_maxima, (x, *x.max(1)), blocks, reference=lambda x, *_: tuple(x.max(1)))
    assert (barred(result), result.checked) == ([], "reference")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_a_skip_is_found_in_any_rows_of_a_cache_beside_another_output(dtype):
    def append(keys, cache, out, block=1):
        out.copy_(2 * keys)
        cache[16 : 16 + len(keys) // block * block] = keys[: len(keys) // block * block].to(dtype)

    torch.manual_seed(0)
    append(keys := torch.randn(10, 8), cache := torch.zeros(400, 8, dtype=dtype), torch.zeros(10, 8))
    assert barred(tune(append, (keys, cache, torch.zeros(10, 8)), [1, 2, 8], reference=append)) == [8]


def test_configs_may_change_nothing_where_the_reference_rounds_their_answer_anew():
    def thirds(x, out, block):
        count = len(x) // block * block
        out[:count] = x[:count] * (1 / 3)

    def reference(x, out):
        out[: len(x)] = x / 3

    torch.manual_seed(0)
    thirds(*(args := (torch.randn(50), torch.zeros(64))), 1)
    result = tune(thirds, args, [1, 2, 64, 16], reference=reference)
    assert (barred(result), result.checked) == ([64, 16], "reference")
    with pytest.raises(tunefork.TuningError, match="nothing was written"):
        tune(thirds, args, [64], reference=reference)


def test_inputs_that_belong_together_stay_so_and_a_skip_is_still_found():
    def probabilities(x, saved, out, block):
        count = len(x) // block * block
        out[:count] = (x - saved).exp()[:count]

    def reference(x, saved, out):
        out[: len(x)] = x.softmax(1)

    x = torch.randn(10, 32)
    reference(*(args := (x, x.logsumexp(1, keepdim=True), torch.zeros(16, 32))))
    result = tune(probabilities, args, [1, 2, 8], reference=reference)
    assert (barred(result), result.checked) == ([8], "reference")


def test_a_config_that_does_nothing_is_found_however_late_it_comes():
    def decay(weights, rows, block=1):
        if block:
            weights[rows] *= 0.995

    weights = torch.cat([torch.randn(8, 8), torch.zeros(56, 8)]).bfloat16()
    assert barred(tune(decay, (weights, torch.arange(8)), [*range(1, 10), 0], reference=decay)) == [0]


def test_an_index_that_is_updated_only_now_and_then_is_no_fault():
    def assign(x, centres, nearest, distances, block):
        distances[:], best = torch.cdist(x, centres).min(1)
        is_better = distances < (x - centres[nearest]).norm(dim=1) - 1e-5
        nearest[is_better] = best[is_better]

    torch.manual_seed(0)
    x, centres = torch.randn(20_000, 4), torch.randn(8, 4)
    result = tune(assign, (x, centres, torch.cdist(x, centres).argmin(1), torch.zeros(len(x))))
    assert (barred(result), result.checked) == ([], "vote")


def test_a_skip_is_found_in_indices_that_halving_does_not_move():
    def row_maxima(x, values, indices, block=1):
        count = len(x) // block * block
        values[: len(x)], indices[:count] = x.amax(1), x.argmax(1)[:count]

    torch.manual_seed(0)
    row_maxima(*(args := (torch.randn(31, 8), torch.zeros(64), torch.zeros(64, dtype=torch.long))))
    assert barred(tune(row_maxima, args, [1, 16, 31], reference=row_maxima)) == [16]


def test_a_host_bench_marks_an_fp8_input():
    result = tune(lambda x, block: 2 * x.float(), (torch.randn(8).to(torch.float8_e4m3fn),), provider=Boards())
    assert (barred(result), result.checked) == ([], "vote")
