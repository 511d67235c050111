"""Real faulty Triton kernels on a real GPU. test_gauntlet_cpu.py is the twin that runs anywhere."""

import contextlib
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import torch

import tunefork
from support.kernels import gauntlet
from support.kernels.faulty_kernels import faulty, grid, reference, touchy_ptxas
from support.kernels.gauntlet import GOOD, WRONG_ANSWERS
from support.processes import marked, marked_environment, survivors, wait_until

pytestmark = pytest.mark.gpu

N = 100_003
DISASTERS = {
    "compiler_error": ("compile_error", "this tile is not supported"),
    "compiler_abort": ("crash", "SIGABRT"),
    "compiler_hang": ("timeout", "while compiling"),
    "illegal_access": ("crash", "illegal memory access"),
    "device_assert": ("crash", "the index is out of range"),
    "endless": ("timeout", "still running"),
    "too_much_shared_memory": ("launch_error", "shared memory"),
    "out_of_memory": ("launch_error", "not free"),
}


def arguments(stale=False):
    x = torch.randn(N, device="cuda")
    return x, 2 * x + 1 if stale else torch.zeros_like(x), torch.zeros(1, dtype=torch.int32, device="cuda"), N


def run_gauntlet(faults, args, **settings):
    result = gauntlet.run_gauntlet(faulty, faults, args, grid=grid, **settings)
    args[1].zero_()
    faulty[grid](*args, **result.best.config)
    torch.testing.assert_close(args[1], 2 * args[0] + 1)
    return result


@pytest.mark.parametrize("stale", [False, True], ids=["fresh output", "output already holds the answer"])
@pytest.mark.parametrize("check", ["reference", "vote"])
def test_wrong_answers_lose_even_when_they_come_first(check, stale):
    result = run_gauntlet(WRONG_ANSWERS, arguments(stale), reference=reference if check == "reference" else None)
    assert result.checked == check


def test_a_race_is_unstable():
    run_gauntlet({"race": ("unstable", "varies from run to run")}, arguments(), reference=reference)


def test_each_disaster_costs_one_trial_and_names_its_cause(tmp_path, monkeypatch):
    for name, path in touchy_ptxas(tmp_path).items():
        monkeypatch.setenv(name, path)
    run_gauntlet(DISASTERS, arguments(), reference=reference, timeout=8)


def gpu_workers(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            if any("/dev/nvidia" in str(link.readlink()) for link in Path(f"/proc/{process.pid}/fd").iterdir()):
                found.append(process)
    return found


def test_a_worker_killed_from_outside_costs_the_trial_that_it_was_running():
    class Killer(tunefork.Handler):
        seen = 0

        def trial(self, trial):
            self.seen += 1
            if self.seen == 1:
                (worker,) = gpu_workers(psutil.Process().children(recursive=True))
                threading.Timer(3, worker.kill).start()

    space = [GOOD[0], {"BLOCK": 512, "FAULT": "endless"}, GOOD[1]]
    result = tunefork.tune(faulty, arguments(), space=space, grid=grid, provider="cuda:workers=1", handlers=Killer())
    assert [trial.status for trial in result.trials] == ["ok", "crash", "ok"]
    assert "SIGKILL" in result.trials[1].error


ENDLESS = """
import sys, torch, tunefork
from support.kernels.faulty_kernels import faulty, grid
class Say(tunefork.Handler):
    def trial(self, trial):
        print("running", flush=True)
args = (torch.ones(512, device="cuda"), torch.ones(512, device="cuda"), torch.zeros(1, device="cuda"), 512)
space = tunefork.Space(BLOCK=512, FAULT=["none", "endless", "compiler_hang"])
tunefork.tune(faulty, args, space=space, grid=grid, handlers=Say())
"""


def test_no_worker_remains_after_the_parent_is_killed(tmp_path):
    environment = {
        **marked_environment(),
        "PYTHONPATH": ":".join(sys.path),
        **touchy_ptxas(tmp_path),
    }
    with subprocess.Popen([sys.executable, "-c", ENDLESS], env=environment, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"running\n"
        assert wait_until(lambda: len(gpu_workers(marked(environment))) == 2)
        threading.Event().wait(1)
        parent.kill()
    assert survivors(environment) == []
    assert torch.ones(4, device="cuda").sum().item() == 4


def test_a_pytorch_function_survives_its_own_disasters():
    def double(x, how):
        if how == "out_of_memory":
            torch.empty(1 << 42, device="cuda")
        if how == "device_assert":
            x[torch.tensor([10**9], device="cuda")]
        return {"wrong": x * 3, "add": x + x}.get(how, x * 2)

    space = tunefork.Space(how=["device_assert", "out_of_memory", "wrong", "add", "multiply"])
    result = tunefork.tune(double, (torch.randn(4096, device="cuda"),), space=space)
    assert [trial.status for trial in result.trials] == ["crash", "launch_error", "wrong", "ok", "ok"]
    assert "out of memory" in result.trials[1].error
