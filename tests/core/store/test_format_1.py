"""`format_1/` stands for users' stores. If one of these fails, mend the code: never the sample or the values here."""

import csv
import json
import shutil
import sys
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path

import pytest
import torch

from support import sample_store
from support.command import tunefork as command
from tunefork import Adapter, Device, Provider, lookup, merge_store, stored, write_pins
from tunefork._store.calls import RecordedCall
from tunefork._store.folders import key_folders
from tunefork_report.reading import read_results

SAMPLE = Path(__file__).with_name("format_1")
TOOLCHAIN = "python 3.11, torch 2.13.0+cpu"
CPU = Device("cpu", "AMD EPYC", arch="x86_64", processors=2, l2_bytes=524288)


@pytest.fixture
def sample(tmp_path, monkeypatch, caplog):
    """A copy, on a machine that passes for the one that made it. A file that cannot be read would give a warning."""
    monkeypatch.setattr(type(lookup(Adapter, "python")), "toolchain", lambda self, fn: TOOLCHAIN)
    monkeypatch.setattr(type(lookup(Provider, "cpu")), "find_device", lambda self, place: CPU)
    yield shutil.copytree(SAMPLE, tmp_path / "sample")
    assert [record.getMessage() for record in caplog.get_records("call")] == []


def run(*arguments):
    done = command(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def contents(folder):
    return {str(path.relative_to(folder)): json.loads(path.read_text()) for path in folder.rglob("*.json")}


def holds(data, earlier):
    """Whether all that `earlier` has is in `data`, which may have gained fields."""
    if isinstance(earlier, dict):
        return all(name in data and holds(data[name], value) for name, value in earlier.items())
    if isinstance(earlier, list):
        return len(data) == len(earlier) and all(map(holds, data, earlier))
    return data == earlier


def test_the_toolchain_is_spelt_as_in_the_sample():
    python, torch_version = "{}.{}".format(*sys.version_info), metadata.version("torch")
    assert lookup(Adapter, "python").toolchain(len) == f"python {python}, torch {torch_version}"


def test_show_lists_every_file(sample):
    shown = json.loads(run("show", "--store", sample / "store", "--json"))
    assert [(each["id"], each["kernel"], each["state"]) for each in shown["records"]] == [
        ("9839e79cfe", "gather", "recorded call"),
        ("e2fbb07dfc", "gather", "vote"),
        ("3918592210", "gather", "vote"),
        ("884a4c07ce", "loop or sum", "vote"),
        ("55388599b8", "rmsnorm", "reference"),
        ("6dd5100999", "row_sums", "unfinished"),
        ("4f01324004", "row_sums", "reference"),
    ]
    (imported,) = shown["imports"]
    assert [imported[name] for name in ("id", "origin", "device")] == ["0e10ed9c70", "notes.json", "Card 9"]
    assert imported["entries"] == [
        {"key": {"n": 4096}, "configs": [{"block": 256}, {"block": 16}]},
        {"key": [8, "float32"], "configs": [{"block": 1}]},
    ]


def test_a_record_reads_as_it_was_written(sample):
    (record,) = stored("row_sums", store=sample / "store")
    assert (record.source, record.device, record.toolchain) == ("9f66274b91060d65", "AMD EPYC (x86_64)", TOOLCHAIN)
    assert record.finished == datetime(2026, 12, 25, 14, 24, 56, 629628, timezone.utc)
    assert list(record.key.values())[:4] == [(64, 8), "float32", (1, 64), 0.5]
    assert list(map(str, record.key.values()))[4:] == [
        *("inf", "None", "True", "é/..", "(2, (3, 4))", "torch.bfloat16", "Layout.ROWS")
    ]
    result = record.result
    assert [(trial.config["rows"], trial.status, trial.time_us, trial.error) for trial in result.trials] == [
        (1, "ok", 545.7677905101624, None),
        (0, "launch_error", None, "ValueError: a block needs a row"),
        (3, "wrong", None, "the return value differs in 64 of 64 elements: at [0] it is 1793, not 1792"),
        (64, "ok", 37.76387516735021, None),
    ]
    assert result.baseline.samples_us == (558.215, 548.947, 547.114, 548.076, 566.47, 526.265)
    assert (result.device, result.provider, result.checked) == (CPU, "cpu:isolate=false", "reference")


def test_no_field_is_lost_between_reading_and_writing(sample, tmp_path):
    assert merge_store(sample / "store", store=tmp_path / "merged") == {"added": 7, "replaced": 0, "kept": 0}
    finished = {name: data for name, data in contents(sample / "store").items() if "d4e897c9f4ec97a4" not in name}
    assert len(finished) == 13
    assert holds(contents(tmp_path / "merged"), finished)


@pytest.mark.parametrize("source", ["store", "pins.json"])
def test_the_same_pins_are_written_again(sample, tmp_path, source):
    write_pins(tmp_path / "again.json", stored(store=sample / source))
    assert holds(json.loads((tmp_path / "again.json").read_text()), json.loads((SAMPLE / "pins.json").read_text()))


def test_export_has_every_trial(sample, tmp_path):
    run("export", "csv", "row_sums", "--store", sample / "store", "--out", tmp_path / "trials.csv")
    rows = csv.DictReader((tmp_path / "trials.csv").read_text().splitlines())
    assert [(row["rows"], row["wide"], row["status"], row["time_us"]) for row in rows] == [
        ("1", "torch.float64", "ok", "545.7677905101624"),
        ("0", "torch.float64", "launch_error", ""),
        ("3", "torch.float64", "wrong", ""),
        ("64", "torch.float64", "ok", "37.76387516735021"),
    ]


def test_a_json_result_is_read_whole():
    ((result,),) = (sweep.results for sweep in read_results(SAMPLE / "result.json"))
    assert (result.best.config, result.best.time_us) == ({"ROWS": 16, "BLOCK": 256}, 68.8831408820864)
    assert holds(result.to_dict(), json.loads((SAMPLE / "result.json").read_text()))


def test_a_report_shows_the_records_and_the_json_result(sample):
    names = ["gather", "loop or sum", "row_sums", sample / "result.json"]
    done = command("report", *names, "--store", sample / "store", "--details", "1", "--out", "-")
    assert (done.returncode, "warning" in done.stderr) == (0, False)
    assert [text for text in ("23.16", "24.19", "6.887", "37.76", "68.88") if text not in done.stdout] == []


@pytest.mark.parametrize(("source", "trials", "time_us"), [("store", 4, 37.76387516735021), ("pins.json", 1, 37.764)])
def test_the_same_calls_find_their_winners_and_only_confirm_them(sample, source, trials, time_us):
    result = sample_store.search(sample / source)
    assert result.best.config == {"rows": 64, "wide": torch.float64, "order": ("n", "m")}
    assert (result.best.time_us, result.reused, len(result.trials)) == (time_us, trials, trials)
    (tuned,) = sample_store.call_autotuned(sample / source, 256).results.values()
    assert (tuned.best.config, round(tuned.best.time_us, 3)) == ({"block": 256}, 24.194)
    (chosen,) = sample_store.call_chooser(sample / source).results.values()
    assert (chosen.best.config, round(chosen.best.time_us, 4)) == ({"implementation": "sum"}, 6.8873)
    now = contents(sample)
    confirmed = [name for name, data in now.items() if isinstance(data, dict) and data.pop("confirmed", None)]
    assert [now[name].pop("depends") for name in confirmed] == [""] * (3 if source == "store" else 0)
    # A key's own file now has digests in place of text.
    assert [name for name, data in contents(SAMPLE).items() if now[name] != data and "key.json" not in name] == []


def test_the_interrupted_search_resumes(sample):
    result = sample_store.search(sample / "store", rows=128)
    assert [(trial.config["rows"], trial.status) for trial in result.trials] == [
        *((1, "ok"), (0, "launch_error"), (3, "wrong"), (64, "ok"))
    ]
    assert (result.reused, list(sample.rglob("*.jsonl"))) == (2, [])


def test_the_noted_call_is_rebuilt(sample):
    (noted,) = filter(None, map(RecordedCall.of, key_folders(sample / "store")))
    (x, index), kwargs = noted.rebuild()
    assert (noted.module, x.shape, x.dtype, kwargs) == ("support.sample_store", (8,), torch.float32, {"n": 12})
    assert index.tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3]


def test_the_imported_configs_start_a_search(sample):
    (result,) = sample_store.call_autotuned(sample / "store", 4096, provider="cpu:isolate=false").results.values()
    assert [trial.config["block"] for trial in result.trials][:2] == [256, 16]
