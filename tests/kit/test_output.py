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


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o775], ids=oct)
def test_a_file_keeps_its_mode_and_its_draft_is_never_wider(tmp_path, monkeypatch, mode):
    write_file(file := tmp_path / "file", "old")
    file.chmod(mode)
    drafts, fchmod = [], os.fchmod
    monkeypatch.setattr(os, "fchmod", lambda fd, mode: drafts.append(os.fstat(fd)) or fchmod(fd, mode))
    write_file(file, "new")
    assert [(draft.st_mode & 0o077, draft.st_size) for draft in drafts] == [(0, 0)]
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new", mode)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_file_keeps_its_owner_and_group_or_else_loses_the_groups_rights(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    write_file(file := tmp_path / "file", "old")
    os.chown(file, 1234, 5678)
    file.chmod(0o660)
    write_file(file, "new")
    assert (file.stat().st_uid, file.stat().st_gid, file.stat().st_mode & 0o777) == (1234, 5678, 0o660)
    monkeypatch.setattr(os, "fchown", refuse)
    write_file(file, "newer")
    assert file.stat().st_mode & 0o777 == 0o600
