"""Where and how functions run under the cpu provider."""

import gc
import importlib.util
import os
import subprocess
import sys
import threading
import time
import types
from pathlib import Path

import psutil
import pytest
import torch

import tunefork
from tunefork import Space, UsageError
from tunefork._run.feed import RunFeed

ONE = Space(x=[1])


def test_the_faster_config_wins_and_the_default_is_the_baseline():
    result = tunefork.tune(lambda ms: time.sleep(ms / 1000), space=Space(ms=[20, 0, 40]), default={"ms": 40})
    assert (result.best.config, result.baseline.config) == ({"ms": 0}, {"ms": 40})
    assert result.speedup == result.baseline.time_us / result.best.time_us
    assert (result.provider, result.best.timer, result.best.device) == ("cpu", "clock:l2=warm", "cpu")
    assert len(result.baseline_runs) >= 2


def test_candidates_run_in_another_process_with_the_callers_torch_settings():
    def describe(x):
        return os.getpid() != caller, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    caller = os.getpid()
    with torch.no_grad(), torch.autocast("cpu"):
        assert tunefork.tune(describe, space=ONE, reference=lambda: (True, False, True)).checked == "reference"


def test_what_cannot_travel_is_tuned_in_this_process_only_on_request():
    stop, values = threading.Event(), torch.zeros(4)

    def step(values, x):
        if not stop.is_set():
            values.add_(1)

    with pytest.raises(tunefork.UsageError, match=r"step cannot be sent to a worker.*cpu:isolate=false"):
        tunefork.tune(step, (values,), space=Space(x=[1, 2]))
    assert tunefork.tune(step, (values,), space=Space(x=[1, 2]), provider="cpu:isolate=false").checked == "vote"
    assert not values.any()


def test_a_function_from_a_module_that_cannot_be_imported_by_name_travels_by_value(tmp_path, monkeypatch):
    (tmp_path / "loose.py").write_text("import os\ndef helper(): return os.getpid()\ndef fn(x): return helper()\n")
    spec = importlib.util.spec_from_file_location("loose", tmp_path / "loose.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "loose", module)
    spec.loader.exec_module(module)
    result = tunefork.tune(module.fn, space=ONE, reference=os.getpid, check=lambda worker, caller: worker != caller)
    assert result.checked == "reference"


SCRIPT = """
import multiprocessing, sys, tunefork
print("main ran")
def work():
    result = tunefork.tune(lambda x: 1, space={"x": [1, 2]})
    print(result.checked, "caller" in str(result.notes), "torch" in sys.modules, flush=True)
work()
daemon = multiprocessing.get_context("fork").Process(target=work, daemon=True)
daemon.start()
daemon.join()
"""


def test_a_script_without_a_main_guard_runs_once_and_can_tune_inside_a_daemon(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["main ran", "vote False False", "vote False False"], done.stderr


def test_failed_samples_are_dropped_and_a_config_fails_when_none_is_left():
    calls = {"sometimes": 0, "after the first": 0}

    def flaky(when):
        calls[when] += 1
        if calls[when] % 3 == 0 if when == "sometimes" else calls[when] > 1:
            raise OSError("busy")
        return 1

    sometimes, always = tunefork.tune(flaky, space=Space(when=list(calls))).trials
    assert sometimes.status == "ok"
    assert sometimes.metrics["failed_samples"] > 0
    assert (always.status, always.error) == ("launch_error", "OSError: busy")


def test_workers_and_shared_memory_are_gone_afterwards():
    def arenas():
        return {area.addr for area in me.memory_maps(grouped=False) if "tunefork-arguments" in area.path}

    me = psutil.Process()
    before = arenas()  # An earlier test may have kept a view of one.
    tunefork.tune(lambda values, x: values + 1, (torch.ones(1000),), space=ONE)
    assert [worker for server in me.children() for worker in server.children()] == []
    assert arenas() <= before


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"timer": "sundial"}, "unknown timer 'sundial': choose from events, graph, clock, inductor"),
        ({"timer": "graph"}, "timer graph needs a GPU"),
        ({"timer": "clock:l2=tepid"}, "l2 must be cold or warm"),
        ({"provider": "cuda"}, "provider cuda needs arguments on an NVIDIA GPU"),
        ({"grid": (1,)}, "grid= is for Triton kernels"),
        ({"space": Space(y=[1])}, "unexpected keyword argument 'y'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        tunefork.tune(lambda x: x, **{"space": ONE, **settings})


@pytest.mark.parametrize("timer", ["clock:l2=cold", "inductor:estimation_iters=2,memory_warmup_iters=1"])
def test_each_trial_records_its_timer(timer):
    assert tunefork.tune(lambda x: x, space=ONE, timer=timer).best.timer.startswith(timer)


def test_tensors_beside_something_that_cannot_travel_are_still_copied():
    state = types.SimpleNamespace(lock=threading.Lock(), total=torch.ones(4))
    assert tunefork.tune(lambda state, x: state.total.add_(1), (state,), space=Space(x=[1, 2])).checked == "vote"
    assert state.total.tolist() == [1] * 4


def test_an_argument_whose_tensors_cannot_be_copied_is_refused():
    class Sealed:
        def __init__(self):
            self.total = torch.ones(4)

        def __reduce__(self):
            raise TypeError("sealed")

    with pytest.raises(UsageError, match="the argument state cannot be copied"):
        tunefork.tune(lambda state, x: None, (Sealed(),), space=ONE)


@pytest.mark.parametrize(
    ("answers", "options", "statuses", "checked"),
    [
        ("rrrrrr", {}, ["ok", "ok"], "vote"),
        ("wrrrrr", {}, ["wrong", "ok", "ok"], "vote"),
        ([("r", "w"), *[("r", "r")] * 5], {}, ["wrong", "ok", "ok"], "vote"),
        ({0: "w", 4: "r", 5: "r"}, {}, ["wrong", *["launch_error"] * 3, "ok", "ok"], "vote"),
        ("abcdef", {}, ["ok"] * 5, None),
        ("rrrrrr", {"default": {"x": 3}}, ["ok"], None),
        ("rrrrrr", {"reference": lambda: "r"}, ["ok"], "reference"),
        ("rrrrrr", {"check": False}, ["ok"], None),
        ("rrrrrr", {"max_trials": 1}, ["ok"], None),
    ],
)
def test_a_spent_budget_still_gives_a_vote_a_few_configs(answers, options, statuses, checked):
    result = tunefork.tune(lambda x: answers[x], space=Space(x=range(6)), strategy="exhaustive", budget=1e-6, **options)
    assert ([trial.status for trial in result.trials], result.checked) == (statuses, checked)


def test_a_spent_budget_does_not_leave_a_winner_that_writes_nothing():
    def double(x, y, way):
        if way:
            y.copy_(2 * x)

    arguments = torch.randn(64), torch.zeros(64)
    result = tunefork.tune(double, arguments, space=Space(way=range(6)), strategy="exhaustive", budget=1e-6)
    assert ([trial.status for trial in result.trials], result.checked) == (["wrong", "ok", "ok"], "vote")


def test_a_budget_that_ends_while_a_worker_restarts_still_has_its_final(tmp_path, monkeypatch):
    def arrive():
        if crashed.exists() and not restarting.exists():
            restarting.touch()
            time.sleep(600)

    class SlowToArrive:
        def __reduce__(self):
            return arrive, ()

    def fn(_, x):
        if x == 1:
            crashed.touch()
            os.abort()

    crashed, restarting = tmp_path / "crashed", tmp_path / "restarting"
    # The budget ends once the second worker has begun to unpack its arguments.
    monkeypatch.setattr(RunFeed, "time_left_s", property(lambda feed: 0 if restarting.exists() else 9))
    result = tunefork.tune(fn, (SlowToArrive(),), space=Space(x=[0, 1, 2]))
    assert ([trial.status for trial in result.trials], result.best.final_rank) == (["ok", "crash"], 1)


@pytest.mark.parametrize("reference", [None, lambda x: x.add_(1)], ids=["vote", "reference"])
def test_the_copies_are_freed_without_the_collector(reference):
    def arenas():
        return Path("/proc/self/maps").read_text().count("tunefork-arguments")

    def step(x, how):
        x.add_(1 / {"wrong": 2, "raises": 0}.get(how, 1))

    gc.collect()
    before = arenas()
    gc.disable()
    try:
        tunefork.tune(step, (torch.ones(4),), space={"how": ["wrong", "raises", 1, 2]}, reference=reference)
        assert arenas() == before
    finally:
        gc.enable()
