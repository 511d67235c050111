"""Bundles of a plain function's winners. Binaries are in the Triton plugin's tests."""

import json
import os
import subprocess
import sys

import pytest

from support.command import tunefork

PROGRAM = """
import sys, time, tunefork

@tunefork.autotune([{"nap": 0.01}, {"nap": 0.0}], mode=sys.argv[1] if sys.argv[1].isalpha() else None, store=False)
def double(n, nap):
    time.sleep(nap)
    return n + n

print(double(int(sys.argv[-1])), double.best_config["nap"], *(result.reused for result in double.results.values()))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("bundles")).joinpath("app.py").write_text(PROGRAM)
    done = tunefork("bundle", "-o", "app.bundle", "--bucket", "pow2", "--", "app.py", "background", 100, cwd=folder)
    assert "wrote app.bundle: 1 winner" in done.stderr
    return folder


def test_a_bundle_brings_its_winners_and_their_bucket_with_no_store(folder):
    strictly = ["run", "--mode", "frozen", "--on-miss", "error", "--bundle", "app.bundle", "--", "app.py"]
    assert tunefork(*strictly, 120, cwd=folder).stdout == "240 0.0 1\n"
    missed = tunefork(*strictly, 200, cwd=folder)
    assert (missed.returncode, "n is 256, not 128" in missed.stderr) == (1, True)

    environment = {**os.environ, "TUNEFORK_BUNDLE": "app.bundle"}
    named = subprocess.run([sys.executable, "app.py", "100"], cwd=folder, env=environment, capture_output=True)
    assert named.stdout == b"200 0.0 1\n"


def test_bundles_merge_unless_their_settings_differ_and_show_lists_one(folder):
    assert tunefork("bundle", "-o", "both", "--merge", "app.bundle", "--", "app.py", 200, cwd=folder).returncode == 0
    assert tunefork("bundle", "-o", "both", "--merge", "both", "--merge", "app.bundle", cwd=folder).returncode == 0
    shown = json.loads(tunefork("show", "both", "--json", cwd=folder).stdout)
    assert (sorted(each["key"]["n"] for each in shown["records"]), shown["settings"]) == (
        [128, 256],
        {"bucket": "pow2"},
    )
    assert tunefork("show", "both", cwd=folder).stdout.startswith("settings: bucket=pow2")
    refused = tunefork("bundle", "-o", "c", "--merge", "both", "--widen", "--", "app.py", 1, cwd=folder)
    assert (refused.returncode, refused.stdout, "widen=None" in refused.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["bundle", "-o", "app.py", "--", "true"], 2, "exists and is no bundle"),
        (["bundle", "-o", "app.bundle", "--", "false"], 1, "ended with status 1"),
        (["bundle", "-o", "app.bundle", "--", "true"], 1, "nothing to bundle"),
        (["run", "--bundle", "ap.bundle", "--", "true"], 2, "ap.bundle does not exist"),
        (["show", "app.bundle", "--all", "--prune"], 2, "cannot be pruned"),
    ],
)
def test_a_mistake_is_an_error_and_changes_no_file(folder, arguments, status, cause):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = tunefork(*arguments, cwd=folder)
    assert (done.returncode, cause in done.stderr) == (status, True)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
