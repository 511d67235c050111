"""tests/test_install.py installs what the command writes, and runs its tests."""

import subprocess
import sys

import pytest

from support.command import tunefork
from support.pages import examples
from tunefork_scaffold.command import new_plugin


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


def test_the_adapter_is_the_tutorials_and_passes_its_tests_and_the_tutorials_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new_plugin.main(["c", "--kind", "adapter"], standalone_mode=False)
    (example,) = examples("docs/extend/language.md", "python", tmp_path)
    folder, shown = tmp_path / "tunefork-c", (tmp_path / "adapter.py").read_text()
    assert (folder / "tunefork_c/adapter.py").read_text() == shown
    assert len(shown.splitlines()) < 90
    (folder / "tests/test_example.py").write_text(example)
    # What an install would leave.
    (about := folder / "tunefork_c-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: tunefork-c\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[tunefork.v1]\nc = tunefork_c\n")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=folder, capture_output=True, text=True)
    assert " 5 passed" in done.stdout, done.stdout
    assert done.returncode == 0
