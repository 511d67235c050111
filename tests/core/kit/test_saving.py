import csv
import io
import os
from pathlib import Path

import pytest

from tunefork.kit import csv_text, write_file


def test_a_file_is_replaced_behind_its_link_and_no_draft_is_left(tmp_path):
    (tmp_path / "link").symlink_to(file := tmp_path / ("n" * 255))
    for text in ("old", "é \udc80"):
        write_file(tmp_path / "link", text)
    assert (file.read_text("utf-8"), len(os.listdir(tmp_path))) == (r"é \udc80", 2)


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def refuse(self, target):
        raise OSError("no room")

    write_file(tmp_path / "file", "old")
    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(OSError, match="no room"):
        write_file(tmp_path / "file", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_file(pipe, "text")
        assert reader.read() == "text"


def test_formulas_are_guarded_and_numbers_are_not():
    (row,) = csv.reader(io.StringIO(csv_text([["=1", "\n=1", "'=1", "-1.5e-07", -2, None, "a\0"]])))
    assert row == ["'=1", "'\n=1", "''=1", "-1.5e-07", "-2", "", r"a\0"]
