import json

import pytest

from support.command import tunefork, write_plugin
from support.scripted import Meter, tune
from tunefork import stored, write_pins
from tunefork.cli import _doctor
from tunefork_triton.doctor import diagnose_toolchain

NOISY = """
import attrs, tunefork

@attrs.frozen
class Faulty(tunefork.Provider):
    def run(self, problem, feed): ...
    def diagnose(self):
        print("noise")
        yield tunefork.Diagnosis("warning", "fan", "it \\x1b[2Jrattles", "oil it")
        raise OSError("no sensor")

tunefork_providers = tunefork.hookimpl(lambda: {"cpu": Faulty})
"""


def test_a_sound_machine_has_no_error(store):
    tune({"x": [1]}, provider=Meter())
    done = tunefork("doctor")
    assert done.returncode == 0, done.stdout
    assert {"plugins", "store", "workers", "Triton", "GPU", "device"} <= {*done.stdout.split()}
    assert f"{store} has 1 records" in done.stdout


def test_each_fault_is_named_with_its_fix_and_hides_no_other(store, tmp_path, monkeypatch):
    tune({"x": [1]}, provider=Meter())
    next(store.rglob("*-*.json")).write_text("{")
    write_plugin(tmp_path, "broken", "import nonesuch")
    write_plugin(tmp_path, "noisy", NOISY)
    for name, value in {"CC": "nonesuch", "TRITON_CACHE_DIR": "/dev/null/x", "TUNEFORK_STOER": "x"}.items():
        monkeypatch.setenv(name, value)
    done = tunefork("doctor", "--json", path=tmp_path)
    found = [f"{each['status']}: {each['finding']} / {each['fix']}" for each in json.loads(done.stdout)["checks"]]
    expected = [
        ("error: broken is broken", "pip uninstall broken"),
        ("warning: 2 plugins have a provider cpu", "PLUGIN/cpu"),
        ("warning: TUNEFORK_STOER is no setting", "correct"),
        ("is damaged", "delete the file"),
        ("error: it needs a C compiler", "set CC"),
        ("error: its cache /dev/null/x cannot be written", "TRITON_CACHE_DIR"),
        ("rattles", "oil it"),
        ("error: its check failed: OSError: no sensor", "reinstall"),
    ]
    assert [parts for parts in expected if not any(all(part in line for part in parts) for line in found)] == []
    assert done.returncode == 1


def test_a_pin_file_must_exist_and_need_not_be_writable(store, tmp_path, monkeypatch):
    tune({"x": [1]}, provider=Meter())
    monkeypatch.setenv("TUNEFORK_STORE", str(pins := tmp_path / "pins.json"))
    assert [(each.status, each.finding) for each in _doctor._store()] == [
        ("warning", f"the pin file {pins} does not exist")
    ]
    write_pins(pins, stored(store=store))
    assert [each.status for each in _doctor._store()] == ["ok"]


@pytest.mark.parametrize(("numpy", "warns"), [("2.3.5", False), ("2.4.6", True)])
def test_a_numpy_that_breaks_tritons_interpreter_is_named(numpy, warns, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setattr("triton.__version__", "3.6.0")
    monkeypatch.setattr("importlib.metadata.version", lambda name: numpy)
    assert any("numpy<2.4" in (each.fix or "") for each in diagnose_toolchain()) == warns
