"""tests/test_install.py installs what the command writes, and runs its tests."""

import pytest

from support.command import tunefork


@pytest.mark.parametrize(
    ("name", "cause"),
    [("../up", "letters and digits"), ('a"b', "letters and digits"), ("auto", "is taken"), ("mine", "File exists")],
)
def test_a_bad_name_is_refused_and_nothing_is_written(name, cause, tmp_path):
    (tmp_path / "tunefork-mine").mkdir()
    done = tunefork("new-plugin", name, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr) == (2, True)
    assert [path.name for path in tmp_path.rglob("*")] == ["tunefork-mine"]


def test_it_writes_only_the_kinds_asked_for(tmp_path):
    assert tunefork("new-plugin", "tunefork-My_Idea", "--kind", "strategy", cwd=tmp_path).returncode == 0
    package = tmp_path / "tunefork-my_idea" / "tunefork_my_idea"
    assert sorted(path.name for path in package.iterdir()) == ["__init__.py", "strategy.py"]
