import os
import sys

import pytest

from tunefork import UsageError, tune
from tunefork._system.scripts import run_file


def test_an_edit_that_keeps_a_files_size_and_time_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    for value in (1, 2):
        (path := tmp_path / "edited.py").write_text(f"value = {value}")
        os.utime(path, (0, 1e9))
        seen.append(run_file(path)["value"])
    assert seen == [1, 2]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("ops.py:double", "double in ops.py is no tunefork.Kernel: write one, .* tunefork run"),
        ("ops.py", "ops.py defines no tunefork.Kernel: write one"),
        ("ops:double", "not a module: write ops.py:double"),
    ],
)
def test_a_bare_function_as_the_target_is_told_what_it_lacks(tmp_path, monkeypatch, target, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "ops.py").write_text("def double(x): return 2 * x")
    with pytest.raises(UsageError, match=message):
        tune(target)
