import os
import subprocess
import sys
from pathlib import Path

import pytest
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

import tunefork
from support.card.library import build


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Child processes find a scripted libcuda."""
    with pytest.MonkeyPatch.context() as patch:
        for variable, value in build(tmp_path_factory.mktemp("driver")).items():
            patch.setenv(variable, value)
        yield


@pytest.fixture
def run_scripted(library, tmp_path):
    """Runs a module of `support.card` in a process that has the scripted libcuda. Its assertions must hold."""

    def run(module):
        environment = {**os.environ, "DRIVER_LOG": str(tmp_path / "log")}
        command = [sys.executable, "-m", f"support.card.{module}"]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        monkeypatch.setenv("TRITON_INTERPRET", "1")
    return request.param


@pytest.fixture(autouse=True)
def unpatched_language():
    """Triton 3.4's interpreter leaves the language patched, so that nothing compiles afterwards."""
    owners = (tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.core.tensor_descriptor_base)
    saved = {owner: dict(vars(owner)) for owner in owners}
    yield
    for owner, before in saved.items():
        for name, value in list(vars(owner).items()):
            if name in before and value is not before[name]:
                setattr(owner, name, before[name])
            elif name not in before and isinstance(owner, type):
                delattr(owner, name)


@pytest.fixture
def installed(monkeypatch):
    for name in ("run", "__getitem__", "_bench"):
        monkeypatch.setattr(Autotuner, name, getattr(Autotuner, name))
    for name in ("PYTHONPATH", "TUNEFORK_RUN"):
        monkeypatch.setenv(name, os.environ.get(name, ""))
    tunefork.install(summary=False)


@pytest.fixture(params=["triton", "tunefork", "installed"])
def autotune(request, device):
    if request.param == "installed":
        request.getfixturevalue("installed")
    if request.param != "triton":
        return tunefork.autotune if request.param == "tunefork" else triton.autotune
    # Triton has no timer for its interpreter.
    timer = {"do_bench": lambda call, quantiles: [call() or 1.0] * 3} if device == "cpu" else {}
    return lambda *args, **kwargs: triton.autotune(*args, **{**timer, **kwargs})
