"""What counts as an output, and as the right one, through real workers."""

import dataclasses
import random

import numpy
import pytest
import torch

import tunefork
from tunefork import Space, TuneforkError, UsageError

VARIANTS = Space(variant=range(3))


def statuses(fn, *args, space=VARIANTS, **settings):
    return [trial.status for trial in tunefork.tune(fn, args, space=space, **settings).trials]


def test_a_returned_reference_is_compared_with_the_return_value():
    a, b = torch.randn(8, 16), torch.randn(16, 4)
    assert statuses(lambda a, b, variant: a @ b + (variant > 0), a, b, reference=torch.mm) == ["ok", "wrong", "wrong"]


def test_returned_values_are_compared_with_written_arguments_in_order_past_scratch():
    def extremes(x, low, scratch, high, variant):
        scratch.fill_(variant + 5)
        low.copy_(x.amin(0) if variant != 2 else x.amax(0))
        high.copy_(x.amax(0) if variant != 2 else x.amin(0))

    args = (torch.randn(9, 4), *torch.zeros(3, 4).clone().unbind())
    result = tunefork.tune(extremes, args, space=VARIANTS, reference=lambda x, *_: (x.amin(0), x.amax(0)))
    assert [trial.status for trial in result.trials] == ["ok", "ok", "wrong"]
    assert result.left_out == ("scratch",)


def test_the_reference_is_called_once_on_its_own_copies(tmp_path):
    def reference(x):
        with (tmp_path / "calls").open("a") as calls:
            calls.write("called")
        x.add_(1)

    x = torch.arange(4.0)
    assert statuses(lambda x, variant: x.add_(1 + variant // 2), x, reference=reference) == ["ok", "ok", "wrong"]
    assert (tmp_path / "calls").read_text() == "called"
    assert x.tolist() == [0, 1, 2, 3]


def test_a_failing_reference_is_an_error_that_names_the_cause():
    with pytest.raises(UsageError, match=r"the reference failed on the arguments.*takes 0 positional"):
        statuses(lambda x, variant: x, torch.ones(2), reference=lambda: None)
    with pytest.raises(TuneforkError, match="the reference failed: ZeroDivisionError"):
        statuses(lambda x, variant: x, torch.ones(2), reference=lambda x: 1 / 0)


def test_every_run_starts_from_the_same_memory_with_strides_alignment_and_aliasing_kept():
    storage = torch.zeros(64)
    first, second = storage[1:25].view(4, 6).T, storage[7:]
    skew = first.data_ptr() % 256

    def probe(first, second, variant):
        assert (first.stride(), first.data_ptr() % 256, first.sum().item()) == ((1, 6), skew, 0)
        first.add_(1)
        assert second[0] == 1

    result = tunefork.tune(probe, (first, second), space=VARIANTS)
    assert [(trial.status, trial.metrics) for trial in result.trials] == [("ok", {})] * 3
    assert not storage.any()


@dataclasses.dataclass
class Holder:
    base: torch.Tensor


def test_outputs_are_found_inside_tuples_dicts_and_objects():
    def fill(pair, table, holder, variant):
        for position, tensor in enumerate((pair[1], table["out"], holder.base)):
            tensor.fill_(1 + (variant == position))

    args = ((torch.ones(2), torch.zeros(2)), {"out": torch.zeros(2)}, Holder(torch.zeros(2)))
    result = tunefork.tune(fill, args, space=Space(variant=range(5)))
    assert [(trial.error or "ok").split()[0] for trial in result.trials] == [
        "pair[1]",
        "table[0]",
        "holder[0]",
        "ok",
        "ok",
    ]


def test_a_write_between_the_rows_of_a_view_is_out_of_bounds():
    def fill(out, variant):
        out.as_strided((4, 3 + (variant == 0)), out.stride()).fill_(1)

    view = torch.zeros(4, 8)[:, :3]
    assert statuses(fill, view) == statuses(fill, view, outputs="out") == ["wrong", "ok", "ok"]
    assert statuses(fill, view, reference=lambda out: torch.ones(4, 3)) == ["wrong", "ok", "ok"]


def test_numpy_arrays_are_copied_reset_and_checked():
    def increment(x, variant):
        assert x.tolist() == [3, 2, 1, 0]
        x += 1 + variant // 2

    x = numpy.arange(4.0)[::-1]
    result = tunefork.tune(increment, (x,), space=VARIANTS, reference=lambda x: x + 1)
    assert [(trial.status, trial.metrics) for trial in result.trials] == [("ok", {}), ("ok", {}), ("wrong", {})]
    assert x.tolist() == [3, 2, 1, 0]


def test_a_list_changed_in_place_is_fresh_each_time_and_checked():
    def sort(values, variant):
        assert values == [3, 1, 2]
        values.sort(reverse=variant == 0)

    values = [3, 1, 2]
    result = tunefork.tune(sort, (values,), space=VARIANTS, reference=sorted)
    assert [(trial.status, trial.metrics) for trial in result.trials] == [("wrong", {}), ("ok", {}), ("ok", {})]
    assert values == [3, 1, 2]


def with_scratch(x, out, scratch, variant):
    scratch[: variant + 1] = 7
    out.copy_(x + (variant == 3))


def test_scratch_that_depends_on_the_config_is_left_out_and_named():
    result = tunefork.tune(with_scratch, tuple(map(torch.ones, (4, 4, 8))), space=Space(variant=range(4)))
    assert [trial.status for trial in result.trials] == ["ok", "ok", "ok", "wrong"]
    assert (result.checked, result.left_out) == ("vote", ("scratch",))
    assert "scratch was not checked" in result.notes[0]


def test_outputs_overrides_what_is_checked():
    def fn(x, out, scratch, variant):
        scratch.fill_(2 + (variant == 0))
        out.copy_(x + 1)

    args = tuple(map(torch.ones, (4, 4, 4)))
    assert statuses(fn, *args) == ["wrong", "ok", "ok"]
    assert statuses(fn, *args, outputs="out") == ["ok", "ok", "ok"]
    with pytest.raises(UsageError, match=r"outputs names 'z'.*x, out, scratch, return"):
        statuses(fn, *args, outputs=["z"])


@pytest.mark.parametrize("answers", [[1, 2], [1, 1, 2, 2], [1]], ids=["all differ", "two equal groups", "alone"])
def test_without_a_largest_group_the_result_is_unchecked(answers):
    result = tunefork.tune(lambda variant: answers[variant], space=Space(variant=range(len(answers))))
    assert {trial.status for trial in result.trials} == {"ok"}
    assert result.checked is None
    assert any("the winner is unchecked" in note for note in result.notes)


def test_a_later_majority_overturns_an_early_one():
    assert statuses(lambda variant: variant >= 2, space=Space(variant=range(5))) == ["wrong"] * 2 + ["ok"] * 3


def test_a_kernel_that_appends_to_a_cache_is_not_poisoned():
    def append(cache, out, variant):
        cache[3] = 5
        out.copy_(cache.sum(0))

    def reference(cache, out):
        append(cache, out, None)

    assert statuses(append, torch.rand(64, 4) + 1, torch.zeros(4), reference=reference) == ["ok"] * 3


def test_storing_and_accumulating_into_zeros_are_both_right():
    def total(x, out, variant):
        out.copy_(x.sum(0)) if variant == 0 else out.add_(x.sum(0))

    assert statuses(total, torch.randn(8, 4), torch.zeros(4)) == ["ok"] * 3


def test_candidates_and_the_reference_are_seeded_alike_and_the_callers_random_state_is_kept():
    def noisy(x, variant=None):
        return x + torch.rand(4) + random.random() + numpy.random.rand()

    def state():
        return torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist()

    before = state()
    assert statuses(noisy, torch.ones(4), reference=noisy) == ["ok"] * 3
    assert statuses(noisy, torch.ones(4), reference=noisy, provider="cpu:isolate=false") == ["ok"] * 3
    assert state() == before


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        (True, ["ok", "wrong", "wrong"]),
        (False, ["ok", "ok", "ok"]),
        ({"atol": 0.15}, ["ok", "ok", "wrong"]),
        ("rtol=0.15,atol=0", ["ok", "ok", "wrong"]),
        (lambda actual, expected: (actual - expected).abs() < 0.15, ["ok", "ok", "wrong"]),
        (torch.testing.assert_close, ["ok", "wrong", "wrong"]),
    ],
)
def test_the_tolerances_and_the_check_can_be_overridden(check, expected):
    x = torch.linspace(1, 1.1, 4)
    assert statuses(lambda x, variant: x + variant / 10, x, reference=lambda x: x, check=check) == expected


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.uint16, torch.complex64])
def test_unusual_dtypes_travel_and_are_checked(dtype):
    def convert(x, out, variant=1):
        out.copy_((x * bool(variant)).to(dtype))
        return out.clone()

    assert statuses(convert, torch.ones(5), torch.zeros(5).to(dtype), reference=convert) == ["wrong", "ok", "ok"]


def test_parameters_keep_their_gradients_switched_on():
    def gradient(layer, x, variant):
        return torch.autograd.grad(layer(x).sum() * (1 + variant // 2), layer.weight)

    assert statuses(gradient, torch.nn.Linear(4, 2), torch.ones(3, 4)) == ["ok", "ok", "wrong"]


@pytest.mark.parametrize("splits", [[1, 2], [1, 2, 4, 8]])
def test_a_workspace_that_only_some_configs_need_condemns_nobody_beside_a_reference(splits):
    def total(x, workspace, out, split):
        if split > 1:
            workspace[:split] = x.view(split, -1).sum(1)
        out.copy_(x.sum() if split == 1 else workspace[:split].sum())

    args = (torch.rand(64), torch.zeros(8), torch.zeros(()))
    result = tunefork.tune(total, args, space=Space(split=splits), reference=lambda x, *_: x.sum())
    assert ([trial.status for trial in result.trials], result.left_out) == (["ok"] * len(splits), ("workspace",))


def test_writing_an_input_is_wrong_beside_a_reference_even_if_most_configs_do():
    def double(x, out, variant):
        out.copy_(x.mul_(2) if variant else x * 2)

    assert statuses(double, torch.rand(4), torch.zeros(4), reference=lambda x, out: x * 2) == ["ok", "wrong", "wrong"]


def test_an_accumulator_that_holds_the_answer_does_not_hide_a_wrong_output():
    def double(x, wide, out, variant):
        wide.copy_(x * 2)
        out[: 4 if variant else 2] = wide[: 4 if variant else 2]

    args = (torch.rand(4) + 1, torch.zeros(4), torch.zeros(4).half())
    assert statuses(double, *args, reference=lambda x, *_: x * 2) == ["wrong", "ok", "ok"]


def test_an_update_that_changes_nothing_passes_unchecked_but_a_lazy_copy_does_not():
    result = tunefork.tune(
        lambda x, variant: x.relu_() and None, (torch.ones(1),), space=VARIANTS, reference=torch.relu
    )
    assert ([trial.status for trial in result.trials], result.checked) == (["ok"] * 3, None)

    def copy(x, out, variant):
        if variant:
            out.copy_(x)

    assert statuses(copy, torch.rand(4), torch.zeros(4), reference=lambda x, out: x) == ["wrong", "ok", "ok"]


def test_a_tensor_that_autograd_computed_can_be_changed_in_place():
    hidden = torch.ones(4, requires_grad=True) * 2
    assert statuses(lambda x, variant: x.mul_(2), hidden, reference=lambda x: x.mul_(2)) == ["ok"] * 3
    assert hidden.tolist() == [2] * 4


def test_a_config_that_returns_a_narrower_type_disagrees():
    assert statuses(lambda x, variant: x if variant else x.half(), torch.rand(4)) == ["wrong", "ok", "ok"]


def test_a_reference_gets_only_the_keywords_that_it_names():
    def scale(x, factor, chunk, how):
        return x * factor

    kwargs = {"factor": 3, "chunk": 64}
    result = tunefork.tune(scale, (torch.ones(4),), kwargs, space={"how": [1]}, reference=lambda x, factor: x * factor)
    assert result.checked == "reference"


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.parametrize("has_reference", [False, True])
def test_a_returned_nested_tensor_is_compared_part_by_part(layout, has_reference):
    def split(x, how="right"):
        at = 4 if how == "other lengths" else 3
        return torch.nested.nested_tensor([x[:at], x[at:] + (how == "other values")], layout=layout)

    space = {"how": ["other lengths", "other values", "right", "right too", "also right"]}
    result = tunefork.tune(split, (torch.randn(10, 4),), space=space, reference=split if has_reference else None)
    assert {trial.config["how"] for trial in result.trials if trial.status == "wrong"} == {*space["how"][:2]}
