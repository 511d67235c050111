import csv
import json

import attrs
import pytest

import tunefork
from support.scripted import tune
from tunefork import BaselineRun, Config, Device, Handler, Result, Space, Trial, lookup

RESULT = Result(
    name="copy",
    device=Device("cuda", "Card"),
    default=Config(x=1),
    bytes_moved=4e6,
    peer_us=15,
    trials=(Trial({"x": 1}, "ok", 20), Trial({"x": 2}, "ok", 10), Trial({"x": 3}, "crash", error="\x1b[2Jboom\nmore")),
)


def test_the_table_gives_the_figures_and_keeps_control_characters_out(capsys):
    lookup(Handler, "table").finish(RESULT)
    printed = capsys.readouterr().out
    for text in ("10.00 us, 400.0 GB/s (unchecked)", "2.00x over the default", "is 1.50x as fast", r"\x1b[2Jboom"):
        assert text in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize("default", [None, Config(x=3)], ids=["none", "failed"])
def test_no_gain_is_stated_without_a_usable_default(capsys, default):
    lookup(Handler, "table").finish(attrs.evolve(RESULT, default=default))
    assert "speed-up  unknown: " in capsys.readouterr().out
    lookup(Handler, "baseline").finish(attrs.evolve(RESULT, default=default))
    printed = capsys.readouterr().out
    assert ("speed-up" in printed, "only the first usable config" in printed) == (False, True)


@pytest.mark.parametrize(
    ("snippet", "ending", "warns"),
    [
        ("triton.Config({'x': 2})", ", pre_hook=YOUR_PRE_HOOK)", True),
        ("triton.Config({'x': 2}, pre_hook=clear)", ", pre_hook=clear)", False),
        (None, "{'x': 2}", True),
    ],
)
def test_the_config_to_paste_never_drops_its_hook_silently(capsys, snippet, ending, warns):
    lookup(Handler, "table").finish(attrs.evolve(RESULT, snippet=snippet, hooked=True))
    lines = dict(line.partition(" ")[::2] for line in capsys.readouterr().out.splitlines())
    assert (lines["config"].endswith(ending), "pre_hook" in lines) == (True, warns)


def test_json_and_csv_save_every_trial_and_the_csv_replays(tmp_path):
    space = Space(x=[-1, 2.5], mode=["a,b", "=1+1", None, True])
    handlers = [f"json:path={tmp_path / 'r.json'}", f"csv:path={tmp_path / 'r.csv'}"]
    result = tune(space, lambda x, mode: "crash" if mode is None else x + 3, shape={"M": 4, "N": 5}, handlers=handlers)
    replayed = tunefork.tune(str(tmp_path / "r.csv"))
    assert json.loads((tmp_path / "r.json").read_text()) == result.to_dict()
    assert [attrs.evolve(trial, timer=None) for trial in replayed.trials] == list(result.trials)
    assert replayed.shape == {"M": 4, "N": 5}


@pytest.mark.parametrize("text", ["=cmd()", "+1+1", "-x", "@SUM(A1)", " =1"])
def test_text_stays_text_in_a_spreadsheet(capsys, text):
    lookup(Handler, "csv").finish(attrs.evolve(RESULT, trials=(Trial({text: text}, "crash", error=text),)))
    header, row = csv.reader(capsys.readouterr().out.splitlines())
    assert header[1] == row[1] == row[-1] == "'" + text


def judge(runs, trials, options=""):
    handler = lookup(Handler, f"baseline:{options}")
    trials = [
        Trial({"x": x}, "ok", time_us, device=device) for x, (device, time_us) in enumerate([("a", 1e3), *trials])
    ]
    handler.finish(attrs.evolve(RESULT, trials=tuple(trials), baseline_runs=tuple(BaselineRun(*run) for run in runs)))
    return handler.verdict


def ranking(verdict):
    return [(row.trial.config["x"], row.speedup) for row in verdict.ranking]


def test_a_candidate_is_ranked_against_its_own_devices_baseline():
    verdict = judge([("a", 90), ("b", 200), ("a", None), ("a", 110)], [("a", 80), ("b", 100)])
    assert (ranking(verdict), verdict.beat_baseline) == ([(2, 2), (1, 1.25)], True)


def test_a_device_with_no_baseline_falls_back_to_all_samples_pooled():
    assert ranking(judge([("a", 100), ("a", 100), ("b", 400), ("c", None)], [("c", 100)])) == [(1, 2)]


def test_with_no_valid_baseline_raw_times_decide_and_nothing_has_won(capsys):
    verdict = judge([("a", None), ("b", float("inf")), ("b", 0)], [("a", 9), ("b", 3)])
    assert (ranking(verdict), verdict.beat_baseline) == ([(2, None), (1, None), (0, None)], False)
    assert "ranked by raw time" in capsys.readouterr().out


@pytest.mark.parametrize(("after_us", "drifted"), [(103, False), (103.1, True), (50, False), (None, False)])
def test_only_a_slowdown_past_three_percent_is_drift(capsys, after_us, drifted):
    assert list(judge([("a", 100), ("b", 100), ("a", 100), ("b", after_us)], []).drifted) == ["b"] * drifted
    assert ("warning: the baseline on b became 3.1% slower" in capsys.readouterr().out) == drifted


def test_top_n_and_pruning_which_is_all_or_nothing():
    runs, slow, mixed = [("a", 100)], [("a", 100), ("a", 200)], [("a", 200), ("a", 50), ("a", 400)]
    assert (judge(runs, slow).beat_baseline, ranking(judge(runs, slow, "prune=on"))) == (False, [])
    assert ranking(judge(runs, mixed, "prune=on,top=0")) == [(2, 2), (1, 0.5), (3, 0.25)]
    assert ranking(judge(runs, mixed, "top=1")) == [(2, 2)]
