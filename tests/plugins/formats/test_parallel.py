"""Jobs that add to one file at the same time all find their winners in it."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import pytest

import tunefork
from tunefork import Exporter, lookup

TOKENS = [1, 2, 4, 8]


@pytest.fixture
def records(sweep_moe):
    """One for each job, as if from a Triton kernel under autotune."""
    sweep_moe([{"M": tokens} for tokens in TOKENS])
    return [attrs.evolve(each, toolchain="triton 3.6.0", key={"M": each.key["M"]}) for each in tunefork.stored()]


@pytest.fixture
def slow_writes(monkeypatch):
    """Without locks, every job would read the file before any has replaced it."""
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda self, target: time.sleep(0.05) or replace(self, target))


def winners_in(folder):
    (path,) = (path for path in folder.rglob("*") if path.is_file())
    data = json.loads(path.read_text())
    return len(data["pins"][0]["winners"] if "pins" in data else data.get("autotune_entries", data))


@pytest.mark.parametrize("kind", ["pin", "vllm", "sglang", "fla"])
def test_threads_that_export_to_one_file_take_turns(records, slow_writes, kind):
    Path("out").mkdir()
    Path("link").symlink_to("out")
    with ThreadPoolExecutor(len(TOKENS)) as pool:
        folders = [Path("out"), Path("link")] * 2
        list(pool.map(lambda each, folder: lookup(Exporter, kind).export([each], folder, False), records, folders))
    assert winners_in(Path("out")) == len(TOKENS)


@pytest.mark.parametrize("kind", ["vllm", "sglang"])
def test_handlers_take_turns_too(records, slow_writes, kind):
    with ThreadPoolExecutor(len(TOKENS)) as pool:
        list(
            pool.map(lambda each: tunefork.lookup(tunefork.Handler, f"{kind}:folder=out").finish(each.result), records)
        )
    assert winners_in(Path("out")) == len(TOKENS)


JOB = """
import pathlib, sys, time, tunefork
replace = pathlib.Path.replace
pathlib.Path.replace = lambda self, target: time.sleep(0.05) or replace(self, target)
records = tunefork.stored(sys.argv[1])
print("ready", flush=True)
sys.stdin.read()
tunefork.write_pins("out/pins.json", records)
"""


def test_processes_that_write_one_pin_file_take_turns(records):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    jobs = [subprocess.Popen([sys.executable, "-c", JOB, each.id], **pipes) for each in records]
    for job in jobs:
        job.stdout.readline()
        job.stdout.close()
    for job in jobs:
        job.stdin.close()
    assert [job.wait(120) for job in jobs] == [0] * len(TOKENS)
    assert winners_in(Path("out")) == len(TOKENS)
