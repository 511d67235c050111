"""`tunefork.profile`, with a scripted profiler."""

import contextlib
import json
import os
from unittest import mock

import pytest

import tunefork
from support.card import profiler
from support.scripted import Meter
from tunefork import KernelTime, Profile
from tunefork._online import run_session
from tunefork._online.profiling import recording, standing
from tunefork_python.adapter import PythonAdapter


@pytest.fixture(autouse=True)
def scripted(monkeypatch):
    profiler.plug_in(monkeypatch.setattr)
    monkeypatch.setattr(standing, "_STANDINGS", {})
    monkeypatch.setattr(PythonAdapter, "loaded_kernels", lambda self: {"scan_1": ("scan", None)})


def scan(n, x):
    profiler.ran("scan_1", 10 * x)


def time_of(x):
    profiler.ran("a trial", 1000)
    return x


@pytest.mark.parametrize(("default", "saved_us"), [({"x": 3}, 80), (None, None)])
def test_time_is_saved_only_against_what_the_program_would_have_run(default, saved_us):
    tuned = tunefork.autotune([{"x": 3}, {"x": 1}], ["n"], default=default, provider=Meter(time_of), store=False)(scan)
    with tunefork.profile() as found:
        for n in (1, 1, 2, 2):
            tuned(n)
        profiler.ran("gemm", 120)
    assert [(each.name, each.calls, each.state, each.saved_us) for each in found.kernels] == [
        ("gemm", 1, "other", None),
        ("scan_1", 4, "tuned", saved_us),
    ]
    assert str(found).endswith("160.0 us of GPU time: 25% tuned" + "; about 80.00 us saved" * bool(saved_us))


def test_launches_of_an_interim_config_are_not_credited_with_the_winners_gain():
    def scan(n, x):
        """It reads nothing that changes, such as the scripted profiler."""

    settings = {"default": {"x": 3}, "provider": Meter(lambda x: x), "store": False, "mode": "background"}
    tuned, saved_us = tunefork.autotune([{"x": 3}, {"x": 1}], ["n"], **settings)(scan), []
    for _ in range(2):
        with tunefork.profile() as found:
            tuned(1)
            profiler.ran("scan_1", 10)
            tunefork.wait()
        saved_us.append(found.kernels[0].saved_us)
    assert saved_us == [None, 20]


@pytest.mark.parametrize(("gives_way", "budget_s"), [(True, None), (False, 0)])
def test_a_program_that_asks_for_all_is_profiled_with_its_winners_and_compared_without(gives_way, budget_s):
    with mock.patch.dict(os.environ):
        run_session.begin({"all": True})
        run_session.ask_for(budgets={}, gives_way=gives_way)
        run_session.begin({"all": True})
        assert run_session.budget_of(scan) == budget_s
        run_session.end(json.loads(os.environ["TUNEFORK_RUN"])["choices"], False)


def test_a_guess_is_not_called_tuned():
    with tunefork.profile() as found:
        tunefork.autotune([{"x": 3}, {"x": 1}], ["n"], mode="frozen", store=False)(scan)(1)
    assert found.kernels[0].state == "guessed"


def test_blocks_do_not_nest_and_one_that_raises_stops_the_profiler():
    with pytest.raises(tunefork.UsageError, match="in use already"), tunefork.profile(), tunefork.profile():
        pass
    with tunefork.profile() as found:
        pass
    assert str(found) == "no kernel ran on a GPU"


def test_the_table_sums_up_its_tail_and_keeps_names_from_driving_the_terminal():
    lines = [KernelTime(f"void at::native::k{at}\x1b[2J", 2, 100 - at) for at in range(23)]
    text = str(Profile.of([*lines, lines[0]]))
    assert text.splitlines()[1].split() == [r"k0\x1b[2J", "4", "200.0", "us", "9.3%"]
    assert text.splitlines()[-2].split()[:5] == ["3", "more", "kernels", "6", "237.0"]


def test_a_block_that_ends_by_an_exception_counts_for_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFORK_RUN", json.dumps({"profile": str(tmp_path)}))
    with contextlib.suppress(SystemExit), tunefork.profile():
        profiler.ran("gemm", 120)
        raise SystemExit
    assert recording.gather(tmp_path).time_us == 120


def test_calls_are_counted_by_their_sizes_for_a_sweep(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNEFORK_RUN", json.dumps({"shapes": True}))
    space = [{"x": 3}, {"x": 1}]
    tuned = tunefork.autotune(space, [], provider=Meter(), store=False)(scan)
    tuned(5)
    with tunefork.profile() as found:
        for n in (5, 7, 7, 7):
            tuned(n)
    (profile := tmp_path / "profile.json").write_text(json.dumps(found.to_dict()))
    kernel = tunefork.Kernel(fn=scan, space=space, make_args=lambda shape, *_: (shape["M"],), shape={"M": 1})
    done = tunefork.sweep(kernel, profile, cover=1, provider=Meter())
    assert ([result.shape["M"] for result in done.results], done.cover.weights) == ([5, 7], (0.25, 0.75))
