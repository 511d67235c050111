"""Functions that really crash, hang and scribble, in real workers. test_gauntlet_gpu.py is the twin for Triton."""

import subprocess
import sys

import pytest
import torch

import tunefork
from support.kernels.faulty_functions import faulty, reference
from support.kernels.gauntlet import GOOD, WRONG_ANSWERS, run_gauntlet
from support.processes import marked, marked_environment, survivors, wait_until
from tunefork import Space

N = 1003
DISASTERS = {
    "raises": ("launch_error", "ValueError: this tile is not supported"),
    "out_of_memory": ("launch_error", "allocate"),
    "illegal_access": ("crash", "SIGSEGV"),
    "aborts": ("crash", "the index is out of range"),
    "killed": ("crash", "SIGKILL"),
    "exits": ("crash", "exited with code 3"),
    "endless": ("timeout", "still running after 3 s"),
    "crashes_only_when_timed": ("crash", "SIGSEGV"),
}


def arguments(stale=False):
    x = torch.randn(N, generator=torch.Generator().manual_seed(0))
    return x, 2 * x + 1 if stale else torch.zeros_like(x)


@pytest.mark.parametrize("stale", [False, True], ids=["fresh output", "output already holds the answer"])
@pytest.mark.parametrize("check", ["reference", "vote"])
def test_wrong_answers_lose_even_when_they_come_first(check, stale):
    result = run_gauntlet(
        faulty, WRONG_ANSWERS, arguments(stale), reference=reference if check == "reference" else None
    )
    assert result.checked == check


def test_each_disaster_costs_one_trial_and_names_its_cause():
    run_gauntlet(faulty, DISASTERS, arguments(), reference=reference, timeout=3)


def test_an_answer_that_is_different_each_time_is_unstable():
    run_gauntlet(faulty, {"race": ("unstable", "varies from run to run")}, arguments(), reference=reference)


@pytest.mark.parametrize("check", [reference, None], ids=["reference", "vote"])
def test_a_finalist_that_passed_its_first_check_and_then_varies_is_unstable(check):
    run_gauntlet(faulty, {"right_only_once": ("unstable", "varies from run to run")}, arguments(), reference=check)


def test_with_nothing_usable_the_error_sums_up_the_causes_and_carries_the_trials():
    with pytest.raises(tunefork.TuningError, match=r"2 launch_error \(ValueError.*2 crash \(.*SIGSEGV") as caught:
        tunefork.tune(faulty, arguments(), space=Space(FAULT=["raises", "illegal_access"], BLOCK=[1, 2]))
    assert len(caught.value.trials) == 4


def test_the_budget_ends_a_hang_without_waiting_for_the_timeout():
    tunefork.tune(faulty, arguments(), space=GOOD[:1])  # So that start-up does not use up the budget.
    result = tunefork.tune(
        faulty, arguments(), space=[GOOD[0], {"BLOCK": 1, "FAULT": "endless"}], budget=3, timeout=600
    )
    assert [trial.status for trial in result.trials] == ["ok"]
    assert result.stopped == "budget"


HANGS = """
import os, subprocess, time, tunefork
def hang(x):
    subprocess.Popen(["sleep", "600"])
    with open(os.environ["READY"], "w") as ready:
        ready.write("hanging")
    time.sleep(600)
tunefork.tune(hang, space={"x": [1]})
"""


def test_no_worker_remains_after_the_parent_is_killed(tmp_path):
    environment = {**marked_environment(), "READY": str(tmp_path / "ready")}
    with subprocess.Popen([sys.executable, "-c", HANGS], env=environment) as parent:
        assert wait_until((tmp_path / "ready").exists)
        assert len(marked(environment)) == 4
        parent.kill()
    assert survivors(environment) == []
