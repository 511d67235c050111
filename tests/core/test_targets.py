import os
import sys

from tunefork._targets import run_file


def test_an_edit_that_keeps_a_files_size_and_time_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    for value in (1, 2):
        (path := tmp_path / "edited.py").write_text(f"value = {value}")
        os.utime(path, (0, 1e9))
        seen.append(run_file(path)["value"])
    assert seen == [1, 2]
