import atexit
import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent

# One cache for all tests, and not that of whoever runs them. TileLang makes the folder as it is imported.
os.environ["TILELANG_CACHE_DIR"] = tempfile.mkdtemp(prefix="tilelang-cache-")
atexit.register(shutil.rmtree, os.environ["TILELANG_CACHE_DIR"], ignore_errors=True)


@pytest.fixture(scope="session")
def nvcc():
    from tunefork_tilelang._internals import settings

    import tunefork

    try:
        settings.toolchain()
    except tunefork.TuneforkError:
        pytest.skip("needs nvcc")


@pytest.fixture(scope="session")
def scripted_driver(nvcc, tmp_path_factory):
    import torch

    if torch.version.cuda:
        pytest.skip("PyTorch has loaded a real CUDA runtime, and TileLang would use that")
    folder = tmp_path_factory.mktemp("driver")
    for name in ("libcuda.so.1", "libcudart.so.13"):
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{name}", "-Wl,-Bsymbolic", "-o", folder / name]
        subprocess.run(["cc", HERE / "scripted_cuda.c", *flags], check=True)
        ctypes.CDLL(str(folder / name))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
        patch.setenv("DRIVER_LOG", str(folder / "log"))
        yield folder / "log"


@pytest.fixture
def launches(scripted_driver, monkeypatch):
    """Plugs the scripted card in. It gives a function for the launches that the driver has logged since."""
    import scripted_card

    scripted_card.plug_in(monkeypatch.setattr)
    scripted_driver.write_text("")
    return lambda: [line for line in scripted_driver.read_text().splitlines() if not line.startswith("init")]


@pytest.fixture
def no_compiles(monkeypatch):
    """Fails the test if its own process runs nvcc."""
    from tilelang.contrib import nvcc

    monkeypatch.setattr(nvcc, "compile_cuda", lambda *args, **kwargs: pytest.fail("the caller has run nvcc"))
