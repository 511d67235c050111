"""Whole runs, with Triton's interpreter to do the kernels' work. A worker would cost another import of Helion."""

import functools
import os
from pathlib import Path

import helion
import pytest
import samples
import torch
import tunefork_helion
from helion.autotuner import FiniteSearch
from samples import RIGHT, SKIPPING, WRONG
from tunefork_helion import Autotuner, takeover

import tunefork

pytestmark = pytest.mark.usefixtures("interpreted")
HERE = "cpu:isolate=false"
X = torch.linspace(-1, 1, 64)


def statuses(result):
    return {trial.config["fault"]: trial.status for trial in result.trials}


def test_a_wrong_answer_and_a_skipped_element_cost_one_trial_each():
    kernel = samples.kernel(samples.faulty, configs=samples.with_faults(WRONG, SKIPPING))
    x = X - X[0] - samples.OFFSET  # The skipped element's answer is zero.
    result = tunefork.tune(kernel, (x,), provider=HERE)
    assert statuses(result) == {RIGHT: "ok", WRONG: "wrong", SKIPPING: "wrong"}
    assert result.checked == "vote"


def test_a_kernel_that_runs_whole_is_held_to_helions_baseline_and_sees_its_globals(results):
    kernel = samples.kernel(
        samples.faulty_then_halved,
        configs=samples.with_faults(WRONG)[:2],
        autotune_baseline_fn=lambda x: (x + 3) / 2,
        autotuner_fn=Autotuner(provider=HERE, handlers=[results]),
    )
    torch.testing.assert_close(kernel(X), (X + 3) / 2)
    (result,) = results.all
    assert statuses(result) == {RIGHT: "ok", WRONG: "wrong"}
    assert result.checked == "reference"
    assert "ran whole" in result.notes[0]


def test_a_winner_is_tuned_on_copies_stored_served_when_frozen_and_exported(results, tmp_path):
    def make(**settings):
        return samples.kernel(samples.add_in_place, autotuner_fn=Autotuner(provider=HERE, max_trials=3, **settings))

    make(handlers=[results])(x := X.clone(), X)
    assert torch.equal(x, 2 * X)
    (result,) = results.all
    assert (result.strategy, len(result.trials)) == ("helion", 3)

    frozen = make(mode="frozen", on_miss="error")
    winner = frozen.autotune((x, X), force=False)
    assert repr(winner) == repr(eval(result.snippet))
    with pytest.raises(tunefork.Miss):
        frozen(x[:32], X[:32])
    make(mode="frozen")(x[:32], X[:32])
    assert torch.equal(x[:32], 3 * X[:32])
    assert len(tunefork.stored()) == 1

    exporter = tunefork.lookup(tunefork.Exporter, "helion")
    (path,) = exporter.export(tunefork.stored(), tmp_path / "configs", False)
    assert path.name.startswith("add_in_place-64-64-")
    assert helion.Config.load(path) == winner
    path.write_text("{}")
    with pytest.raises(tunefork.UsageError, match="--replace"):
        exporter.export(tunefork.stored(), path, False)


def test_a_takeover_reaches_an_unedited_kernel_but_not_one_with_a_config_or_its_own_autotuner(monkeypatch):
    class Own:
        def __init__(self, bound, args): ...

        def autotune(self, skip_cache):
            return helion.Config(block_sizes=[16])

    monkeypatch.setattr(takeover, "_takes_all", type(takeover._takes_all)())
    monkeypatch.setenv("TUNEFORK_ON_MISS", "error")
    Path(os.environ["TUNEFORK_STORE"]).mkdir()
    tunefork.lookup(tunefork.Adapter, "helion").install()
    assert samples.kernel(samples.double, autotuner_fn=Own).autotune((X,)).block_sizes == [16]
    assert torch.equal(samples.kernel(samples.double, config=helion.Config(block_sizes=[16]))(X), 2 * X)
    with pytest.raises(tunefork.Miss):
        samples.kernel(samples.double)(X)


def test_verify_finds_the_wrong_config():
    kernel = tunefork.Kernel(
        fn=samples.kernel(samples.faulty, configs=samples.with_faults(WRONG)[:2]),
        space=None,
        shape={"n": 64},
        make_args=lambda shape, dtype, device: (torch.randn(shape["n"]),),
        reference=lambda x: x + 3,
    )
    found = tunefork.verify(kernel, shape="n=64", provider=HERE).failures
    assert [each.config["fault"] for each in found] == [WRONG]


def test_as_helions_provider_it_holds_a_batch_that_is_all_wrong_to_the_reference_config():
    bound, (right, wrong, *_) = samples.kernel(samples.faulty).bind((X,)), samples.with_faults(WRONG)
    provider = functools.partial(tunefork_helion.BenchmarkProvider, tuning={"provider": HERE})
    search = FiniteSearch(bound, (X,), [right, wrong], benchmark_provider_cls=provider)
    assert search.autotune().config["fault"] == RIGHT
    also_wrong = helion.Config(block_sizes=[32], fault=WRONG)
    assert [each.status for each in search.benchmark_batch([wrong, also_wrong])] == ["accuracy_error"] * 2
    assert search.benchmark(bound.config_spec.default_config()).status == "ok"


def test_a_tied_vote_is_left_to_helion_and_its_stored_winner_is_not_served():
    def make(**settings):
        configs = samples.with_faults(WRONG)[1::-1]
        return samples.kernel(samples.faulty, configs=configs, autotuner_fn=Autotuner(provider=HERE, **settings))

    assert takeover._choose(make().bind((X,)), (X,), False) is None
    torch.testing.assert_close(make(mode="frozen")(X), X + 3)


@pytest.mark.parametrize(
    "tiles",
    [[[16, 16], [64, 8], [32, 8]], [[64, 8], [32, 8], [16, 16]], [[16, 16], [64, 8]]],
    ids=["a wrong majority", "a wrong majority that is listed first", "a tie on one output"],
)
def test_a_vote_does_not_overrule_helions_default(tiles, tmp_path):
    def make(**settings):
        return samples.tiled(samples.running_sums, tiles, autotuner_fn=Autotuner(provider=HERE, **settings))

    x = torch.randn(64, 16)
    assert takeover._choose(make().bind((x,)), (x,), False) is None
    torch.testing.assert_close(make(mode="frozen")(x)[0], x.cumsum(1))
    assert tunefork.lookup(tunefork.Exporter, "helion").export(tunefork.stored(), tmp_path, False) == []


def test_a_shape_with_no_winner_runs_the_default_and_not_another_shapes_winner():
    def make(**settings):
        tuner = Autotuner(provider=HERE, **settings)
        return samples.tiled(samples.running_sums, [[1, 32], [64, 16]], autotuner_fn=tuner)

    x = torch.randn(64, 16)
    assert takeover._choose(make().bind((x,)), (x,), False).block_sizes == [64, 16]
    wider = torch.randn(64, 32)
    torch.testing.assert_close(make(mode="frozen")(wider)[0], wider.cumsum(1))


def test_a_majority_that_agrees_with_helions_default_wins(results):
    tuner = Autotuner(provider=HERE, handlers=[results])
    kernel = samples.tiled(samples.running_sums, [[16, 16], [64, 8], [64, 16]], autotuner_fn=tuner)
    x = torch.randn(64, 16)
    assert takeover._choose(kernel.bind((x,)), (x,), False).block_sizes[1] == 16
    assert len(results.all) == len(tunefork.stored()) == 1


def test_calls_that_helion_tunes_apart_share_no_stored_winner():
    tuner = Autotuner(provider=HERE)
    kernel = samples.tiled(samples.add_in_place, [[32], [64]], autotuner_fn=tuner, key=lambda x, y: bool(y.all()))
    kernel(X.clone(), X)
    kernel(x := X.clone(), x)
    kernel(X.clone(), X.relu())
    assert torch.equal(x, 2 * X)
    assert len(tunefork.stored()) == 3


def test_host_code_changes_the_callers_dict_only_in_the_real_call():
    kernel = samples.tiled(samples.counts_its_steps, [[32], [64]], autotuner_fn=Autotuner(provider=HERE))
    assert torch.equal(kernel(X, state := {"step": 1}), 2 * X)
    assert state == {"step": 2}


def test_trials_leave_a_global_tensor_alone():
    samples.TOTALS.zero_()
    samples.tiled(samples.adds_to_a_global, [[32], [64]], autotuner_fn=Autotuner(provider=HERE))(X)
    assert torch.equal(samples.TOTALS, X)
