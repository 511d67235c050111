import pytest

from tunefork import UsageError
from tunefork._run.environment import read_explain, read_mode, read_store


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("TUNEFORK_STORE")
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    return tmp_path / "pyproject.toml"


def test_arguments_beat_variables_which_beat_the_project_file(project, monkeypatch):
    project.write_text('[tool.tunefork]\nmode = "frozen"\nstore = "tunings"\nexplain = true')
    assert (read_mode(), read_store(), read_explain()) == ("frozen", project.parent / "tunings", True)
    monkeypatch.setenv("TUNEFORK_MODE", "RECORD")
    monkeypatch.setenv("TUNEFORK_STORE", "off")
    assert (read_mode(), read_store()) == ("record", None)
    assert (read_mode("off"), read_store("here")) == ("off", project.parent / "src" / "here")


def test_the_store_is_on_by_default_in_the_users_cache(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.parent))
    assert (read_mode(), read_store()) == ("tune", project.parent / "tunefork")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_project_file_saved_on_windows_reads_the_same(project, encoding):
    project.write_bytes("[tool.tunefork]\r\nstore = false\r\n".encode(encoding))
    assert read_store() is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[tool.tunefork]\nmode = "cold"',
            r"mode in .*pyproject.toml must be one of tune, background, record, frozen, off",
        ),
        ("[tool.tunefork]\nstore = 5", "store in .* must be a folder"),
        ("[tool.tunefork\n", "cannot read tunefork's settings from .*line 1"),
        ("[tool]\ntunefork = 3", "cannot read tunefork's settings"),
        ("tunefork = " + "[" * 100_000, "cannot read tunefork's settings"),
        ("[tool.tunefork]\n" + "#" * (1 << 20), "larger than 1 MiB"),
    ],
    ids=range(6),
)
def test_a_bad_project_file_is_named_with_its_fault(project, text, message):
    project.write_text(text)
    with pytest.raises(UsageError, match=message):
        (read_mode(), read_store())


def test_a_misspelt_setting_is_a_warning_and_a_bad_variable_is_named(project, monkeypatch, caplog):
    project.write_text('[tool.tunefork]\nmod = "frozen"')
    assert read_mode() == "tune"
    assert "has no setting 'mod'" in caplog.text
    monkeypatch.setenv("TUNEFORK_MODE", "fast")
    with pytest.raises(UsageError, match="TUNEFORK_MODE must be one of"):
        read_mode()
