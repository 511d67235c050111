"""Spaces that see the call, pruners in `tune`, `depends` and `tune_on`."""

import importlib
import time

import numpy
import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

import tunefork
from tunefork import Space, UsageError, pow2

HERE = {"provider": "cpu:isolate=false"}
COVERING = Space(BLOCK=pow2(4, 64)).where(lambda BLOCK, n: n <= BLOCK <= 4 * n)


def head_sum(x, n, BLOCK):
    """Right only if one block covers the n elements."""
    return x[: min(n, BLOCK)].sum()


def tried(result):
    return sorted(trial.config["BLOCK"] for trial in result.trials)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(n=st.integers(1, 8), explicit=st.booleans())
def test_a_space_for_a_call_is_the_space_with_the_arguments_written_in(n, explicit):
    whole = Space(a=range(9), b=range(4))
    whole = Space.of(whole) if explicit else whole
    space = whole.where(lambda a, b: a != b).where(lambda a, n: a >= n).where(lambda b, x: b < x.shape[0])
    assert space.arguments == ("n", "x")
    wanted = [config for config in whole if config["a"] != config["b"] and config["a"] >= n and config["b"] < 3]
    assert list(space.for_call({"n": n, "x": numpy.zeros(3)})) == wanted


def test_tune_gives_a_constraint_the_arguments_and_their_defaults():
    x = torch.ones(64)
    assert tried(tunefork.tune(head_sum, (x, 5), space=COVERING, **HERE)) == [8, 16]
    assert tried(tunefork.tune(head_sum, (x, 5), space=lambda x: Space(BLOCK=len(x)), **HERE)) == [64]
    assert tried(tunefork.tune(lambda x, BLOCK, n=20: head_sum(x, n, BLOCK), (x,), space=COVERING, **HERE)) == [32, 64]


def test_a_constraint_cannot_read_an_arrays_contents():
    with pytest.raises(UsageError, match=r"a constraint failed.*shape, ndim and dtype, and not max"):
        tunefork.tune(head_sum, (torch.ones(9), 5), space=COVERING.where(lambda BLOCK, x: x.max() < BLOCK), **HERE)


@pytest.mark.parametrize(
    "space",
    [
        COVERING,
        lambda n=1: Space(BLOCK=[b for b in pow2(4, 64) if n <= b <= 4 * n]),
        Space.of(Space(BLOCK=pow2(4, 64))).where(lambda BLOCK, n=1: n <= BLOCK).where(lambda BLOCK: BLOCK != 8),
    ],
)
@pytest.mark.parametrize("more", [{"key": []}, {"bucket": {"n": lambda n: 1}}, {"mode": "frozen"}])
def test_no_call_gets_a_config_that_its_space_rules_out(space, more):
    tuned = tunefork.autotune(space, default={"BLOCK": 4}, store=False, **more, **HERE)(head_sum)
    assert [tuned(torch.ones(64), n).item() for n in (3, 40, 3, 17)] == [3, 40, 3, 17]


def test_a_kernels_key_holds_what_its_space_takes(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    importlib.import_module("triton.runtime.interpreter")

    @tunefork.autotune(COVERING, key=[], **HERE)
    @triton.jit
    def fill(X, n, BLOCK: tl.constexpr):
        tl.store(X + tl.arange(0, BLOCK), 1.0, tl.arange(0, BLOCK) < n)

    for n in (2, 40):
        fill[(1,)](x := torch.zeros(64), n)
        assert x.sum() == n

    with pytest.raises(UsageError, match="X is a tensor"):
        tunefork.autotune(lambda X: COVERING)(fill.fn)[(1,)](x, 3)


def test_a_kernels_key_tells_apart_which_of_its_defaults_a_launch_replaces(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")

    @tunefork.autotune(lambda LOW, HIGH: Space(VALUE=LOW + 10 * HIGH), key=[], **HERE)
    @triton.jit
    def put(X, VALUE: tl.constexpr, LOW: tl.constexpr = 0, HIGH: tl.constexpr = 0):
        tl.store(X, VALUE)

    put[(1,)](low := torch.zeros(1), LOW=1)
    put[(1,)](high := torch.zeros(1), HIGH=1)
    assert (low.item(), high.item()) == (1, 10)


def test_a_misspelt_name_and_a_missing_space_are_refused():
    with pytest.raises(UsageError, match="names 'm', which is no tunable, nor among x, n, BLOCK"):
        tunefork.autotune(COVERING.where(lambda m: m))(head_sum)
    with pytest.raises(UsageError, match="autotune needs configs"):
        tunefork.autotune(head_sum)(torch.ones(3), 3)


def test_tune_takes_a_pruner():
    pruner = {"early_config_prune": lambda configs, named: [each for each in configs if each["BLOCK"] >= named["n"]]}
    space = Space(BLOCK=pow2(4, 64))
    assert tried(
        tunefork.tune(
            head_sum, (torch.ones(64), 20), space=space, prune_configs_by=pruner, default={"BLOCK": 4}, **HERE
        )
    ) == [
        32,
        64,
    ]


def test_a_stored_result_holds_while_the_files_that_it_depends_on_do(tmp_path):
    def reused(file):
        return tunefork.tune(head_sum, (torch.ones(9), 5), space=COVERING, depends=[file], **HERE).reused

    (source := tmp_path / "k.cu").write_text("one")
    assert [reused(source), reused(source)] == [0, 2]
    source = source.rename(tmp_path / "moved.cu")
    assert reused(source) == 2
    source.write_text("two")
    assert reused(source) == 0
    with pytest.raises(UsageError, match=r"k\.cu, which cannot be read"):
        tunefork.autotune(COVERING, depends=tmp_path / "k.cu", **HERE)(head_sum)(torch.ones(9), 5)


@pytest.mark.parametrize("mode", ["tune", "background"])
def test_a_search_runs_on_the_data_that_tune_on_gives_and_the_call_on_its_own(mode):
    def fussy(lengths, step):
        if lengths[0] > 1 and step == 1:
            raise ValueError("too slow")
        return lengths + 1

    def statuses(**more):
        tuned = tunefork.autotune(Space(step=[1, 2, 3]), mode=mode, **more, **HERE)(fussy)
        assert tuned(torch.ones(2)).tolist() == [2, 2]
        tunefork.wait()
        (result,) = tuned.results.values()
        return {trial.config["step"]: trial.status for trial in result.trials}

    assert statuses()[1] == "ok"
    assert statuses(tune_on=lambda lengths: {"lengths": torch.full_like(lengths, 99)})[1] == "launch_error"


@pytest.mark.parametrize(
    ("tune_on", "message"),
    [
        (lambda size: {}, "takes 'size', but the arguments are x, n"),
        (lambda x: [x], "must give a dict"),
        (lambda: {"n": 9}, "no array of the call"),
        (lambda x: {"x": x[:3]}, r"gives x as torch.float32 \(3,\)"),
        (lambda x: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_wrong_tune_on_is_refused(tune_on, message):
    with pytest.raises(UsageError, match=message):
        tunefork.autotune(COVERING, tune_on=tune_on, **HERE)(head_sum)(torch.ones(9), 5)


def test_tune_on_leaves_the_programs_random_numbers_alone():
    x, before = torch.ones(9), torch.get_rng_state()
    assert tunefork.autotune(COVERING, tune_on=lambda x: {"x": torch.randn_like(x)}, **HERE)(head_sum)(x, 5) == 5
    assert torch.get_rng_state().equal(before)


@pytest.mark.parametrize("reference", [None, lambda x, length: x[: length[0]].sum()])
def test_a_config_that_is_right_only_on_the_data_of_tune_on_does_not_win(reference):
    def total(x, length, step):
        time.sleep(0.0 if step == 4 else 0.002)
        return x[: length[0] // step * step if step == 4 else length[0]].sum()

    def tuned(mode):
        settings = {"tune_on": lambda length=None: {"length": torch.full_like(length, 8)}, "reference": reference}
        return tunefork.autotune(Space(step=[1, 2, 4]), mode=mode, **settings, **HERE)(total)

    assert [tuned(mode)(torch.arange(8.0), torch.tensor([7])) for mode in ("tune", "frozen")] == [21, 21]


def on_eight(reference):
    tune_on = lambda length: {"length": torch.full_like(length, 8)}  # noqa: E731
    decorate = tunefork.autotune(Space(step=[1, 2]), key=[], tune_on=tune_on, reference=reference, **HERE)
    return decorate(lambda x, length, step: x[: length[0]].mean())


def test_with_a_reference_a_winner_that_cannot_be_checked_on_the_calls_own_data_does_not_run():
    def reference(x, length):
        if length[0] < 8:
            raise ValueError("not for this length")
        return x[:8].mean()

    for _ in range(2):  # The second resumes the search.
        with pytest.raises(tunefork.TuneforkError, match=r"no check was possible on the call's own.*not for this"):
            on_eight(reference)(torch.arange(8.0), torch.tensor([7]))
    assert tunefork.stored() == []
    assert on_eight(reference)(torch.arange(8.0), torch.tensor([8])) == 3.5
    with pytest.raises(tunefork.TuneforkError, match="not for this"):  # A stored winner, at other sizes.
        on_eight(reference)(torch.arange(9.0), torch.tensor([7]))


def test_a_call_whose_right_answer_is_nan_is_checked_on_its_own_data():
    tuned = on_eight(lambda x, length: x[: length[0]].mean())
    assert tuned(torch.arange(8.0), torch.tensor([0])).isnan()
    assert [result.checked for result in tuned.results.values()] == ["reference"]
