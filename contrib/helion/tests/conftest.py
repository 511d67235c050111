import helion
import pytest
import torch
import triton
from h100 import pretend
from triton.runtime.interpreter import InterpretedFunction

import tunefork


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    """One set for all tests, and not that of whoever runs them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "HELION_CACHE_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        yield


@pytest.fixture
def as_h100(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("Helion would ask the real card")
    pretend(monkeypatch.setattr)


@pytest.fixture
def interpreted(monkeypatch, tmp_path):
    """Generated code runs on the CPU, by Triton's interpreter."""
    if torch.cuda.is_available():
        pytest.skip("Helion would derive the real card's space")
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.setenv("TUNEFORK_STORE", str(tmp_path / "store"))
    monkeypatch.setattr(helion.runtime, "get_num_sm", lambda device, reserved_sms=0: 2)
    # Triton's own library was imported without that variable.
    monkeypatch.setattr(triton.JITFunction, "__call__", lambda self, *a, **k: InterpretedFunction(self.fn)(*a, **k))


class Results(tunefork.Handler):
    def __init__(self):
        self.all = []

    def finish(self, result):
        self.all.append(result)


@pytest.fixture
def results():
    """A handler that keeps each result in `all`."""
    return Results()
