"""`tunefork profile` and `tunefork optimize`, on a real program. With no GPU, its driver and profiler are scripted."""

import json
import sys
from pathlib import Path

import pytest

from support.command import tunefork
from tunefork._store.bundles import Bundle

TESTS = Path(__file__).parents[3]
STEP = ["--", sys.executable, "-m", "support.card.step"]


@pytest.fixture(params=["scripted", pytest.param("real", marks=pytest.mark.gpu)])
def card(request, tmp_path, monkeypatch):
    if request.param == "scripted":
        request.getfixturevalue("library")
        monkeypatch.setenv("DRIVER_LOG", str(tmp_path / "log"))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return request.param


def printed(*arguments):
    done = tunefork(*arguments, cwd=TESTS)
    assert done.returncode == 0, done.stderr
    assert "the program's own output" in done.stderr
    data = json.loads(done.stdout)
    return data, {line["name"]: line for line in data["kernels"]}


def test_a_profile_has_each_kernel_with_its_state_and_none_of_tunings_own_work(card):
    data, lines = printed("profile", "--shapes", "--json", *STEP)
    seen = {name: (lines[name]["state"], lines[name]["calls"]) for name in ("smooth", "renamed", "ones")}
    assert seen == {"smooth": ("tunable", 12), "renamed": ("left alone", 12), "ones": ("tuned", 12)}
    assert (lines["renamed"]["function"], "other programs" in lines["renamed"]["why"]) == ("count", True)
    shares = [line["share"] for line in data["kernels"]]
    assert (shares, sum(shares)) == (sorted(shares, reverse=True), pytest.approx(1))
    # On a shared GPU, any kernel's time may include another process's turn.
    assert card == "real" or data["kernels"][0]["name"] == "smooth"
    assert "tuning" not in lines
    # On a GPU, the steps after the capture are replays.
    assert lines["ones"]["shapes"] == [{"sizes": {"OUT.shape[0]": 64}, "calls": 3 if card == "real" else 12}]
    # A second start has no search, and so no work that could have been counted by mistake.
    if card == "real":
        _, again = printed("profile", "--json", *STEP)
        assert {name: line["calls"] for name, line in again.items()} == {n: line["calls"] for n, line in lines.items()}


def test_optimize_tunes_where_the_time_is_and_states_what_it_measures_in_the_programs_blocks(card, tmp_path):
    bundle = tmp_path / "app.bundle"
    flags = ["--json", "--budget", "3s", "--pairs", "2", "--no-store", "-o", bundle]
    data, lines = printed("optimize", *flags, *STEP, "block")
    assert data["budgets_s"] == {"smooth": 3}
    assert ({line["calls"] for line in lines.values()}, len(lines)) == ({10}, 4)
    assert (len(data["before_us"]), len(data["after_us"])) == (2, 2)
    if card == "scripted":
        assert (data["change"], data["uncertainty"], data["time_us"]) == (0, 0, 1000)
        return
    assert (lines["smooth"]["state"], Bundle(bundle).settings) == ("tuned", {"all": True, "only": ["smooth"]})
    strictly = ["--mode", "frozen", "--no-store", "--bundle", bundle]
    _, bundled = printed("profile", "--json", *strictly, *STEP, "block")
    assert bundled["smooth"]["state"] == "tuned"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["profile", "--", "false"], 1, "ended with status 1, so nothing was measured"),
        (["profile", "--", "true"], 1, "no kernel was seen on a GPU"),
        (["profile", "--only", "x", "--", "true"], 2, "narrows --all"),
        (["optimize", "--no-store", "--", "true"], 2, "the winners would be lost"),
        (["optimize", "--budget", "soon", "--", "true"], 2, "--budget must be a positive time"),
    ],
)
def test_what_cannot_be_measured_is_an_error(arguments, status, message):
    done = tunefork(*arguments)
    assert (done.returncode, message in done.stderr, done.stdout) == (status, True, "")


def test_a_process_that_leaves_no_profile_is_not_passed_over(card):
    done = tunefork("profile", "--mode", "frozen", "--no-store", *STEP, "abruptly", cwd=TESTS)
    assert (done.returncode, "a process that used the GPU was killed" in done.stderr) == (1, True)
