"""The whole package on a real card."""

import re
import subprocess
import sys
from pathlib import Path

import helion
import pytest
import raced
import samples
import torch
import tunefork_helion
from samples import ENDLESS, ILLEGAL, RIGHT, SKIPPING, WRONG
from tunefork_helion import Autotuner

import tunefork

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def store(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNEFORK_STORE", str(tmp_path / "store"))


def halves(*shapes):
    return tuple(torch.randn(shape, dtype=torch.float16, device="cuda") for shape in shapes)


@pytest.mark.parametrize(
    ("function", "faults"),
    [
        (samples.faulty, {WRONG: "wrong", ILLEGAL: "crash", ENDLESS: "timeout", SKIPPING: "wrong"}),
        (samples.faulty_then_halved, {WRONG: "wrong", ILLEGAL: "crash", ENDLESS: "timeout"}),
    ],
    ids=["one launch", "whole"],
)
def test_a_wrong_answer_an_illegal_access_and_an_endless_kernel_cost_one_trial_each(function, faults, results):
    kernel = samples.kernel(
        function, configs=samples.with_faults(*faults), autotuner_fn=Autotuner(timeout=8, handlers=[results])
    )
    x = torch.randn(1 << 16, device="cuda")
    torch.testing.assert_close(kernel(x), (x + 3) / (1 if function is samples.faulty else 2))
    (result,) = results.all
    found = [(trial.config["fault"], trial.status) for trial in result.trials]
    assert sorted(found) == sorted([*[(RIGHT, "ok")] * 3, *faults.items()])
    assert any("ran whole" in note for note in result.notes) == (function is not samples.faulty)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("matmul", [(512, 256), (256, 384)]),
        ("layer_norm", [(512, 1000), (1000,)]),
        ("attention", [(2, 2, 256, 64)] * 3),
        ("column_sums", [(1000, 512)]),
        ("partial_sums", [(1000, 512)]),
    ],
)
def test_a_search_of_helions_space_ends_with_a_checked_winner_that_is_right(name, shapes, results):
    args, entry = halves(*shapes), raced.RACED[name]
    kernel = samples.kernel(entry.function, autotuner_fn=Autotuner(max_trials=20, handlers=[results]))
    expected = entry.answer(*args).float()
    torch.testing.assert_close(kernel(*args).float(), expected, rtol=0.02, atol=0.02 * expected.std().item())
    (result,) = results.all
    assert result.checked == "vote"
    assert sum(trial.time_us is not None for trial in result.trials) >= 10, [each.error for each in result.trials]
    assert any("ran whole" in note for note in result.notes) == (name == "partial_sums")


def test_descriptors_made_on_the_host_or_on_the_device_match_a_baseline(results):
    common = {"block_sizes": [64, 64, 32], "indexing": "tensor_descriptor"}
    configs = [
        helion.Config(**common, host_tensor_descriptors=True),
        helion.Config(**common),
        helion.Config(**common, pid_type="persistent_interleaved"),
    ]
    kernel = samples.kernel(
        raced.matmul, configs=configs, autotune_baseline_fn=torch.matmul, autotuner_fn=Autotuner(handlers=[results])
    )
    kernel(*halves((512, 256), (256, 384)))
    (result,) = results.all
    assert [(trial.status, trial.error) for trial in result.trials] == [("ok", None)] * 3
    assert result.checked == "reference"


def test_verify_passes_a_right_kernel_at_awkward_shapes():
    kernel = tunefork.Kernel(
        fn=samples.kernel(samples.double),
        space=None,
        shape={"n": 1024},
        make_args=lambda shape, dtype, device: (torch.randn(shape["n"], device=device),),
        reference=lambda x: 2 * x,
    )
    verification = tunefork.verify(kernel, budget=6, max_configs=8)
    assert not verification.failures
    assert verification.configs_checked


def test_helions_own_search_runs_on_tuneforks_measurements(results, monkeypatch):
    monkeypatch.setenv("HELION_AUTOTUNE_FINAL_REBENCHMARK_TARGET_MS", "200")
    kernel = samples.kernel(
        samples.double,
        autotune_effort="quick",
        autotune_max_generations=1,
        autotuner_fn=tunefork_helion.own_search(handlers=[results]),
    )
    x = torch.randn(1 << 20, device="cuda")
    assert torch.equal(kernel(x), 2 * x)
    assert len(results.all) >= 2
    assert "vote" in [result.checked for result in results.all]


def test_the_readmes_kernel_is_tuned_unedited_and_then_served_frozen_and_exported(tmp_path):
    readme = (Path(__file__).parents[1] / "README.md").read_text()
    source = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    unedited, edits = re.subn(r"autotuner_fn=.*\)(?=\))|import tunefork_helion", "", source)
    assert edits == 2
    (tmp_path / "script.py").write_text(unedited)

    def command(*words):
        done = subprocess.run([sys.executable, "-m", "tunefork", *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "own autotuner" not in done.stderr

    command("run", "--max-trials", "6", "--", sys.executable, "script.py")
    command("run", "--mode", "frozen", "--on-miss", "error", "--", sys.executable, "script.py")
    command("export", "helion", "-o", "winner.json")
    assert len(helion.Config.load(tmp_path / "winner.json").block_sizes) == 3
