import ctypes
import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """One cache of binaries for all tests, and not that of whoever runs them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder / "tunefork-cuda"


@pytest.fixture(scope="session")
def scripted_driver(tmp_path_factory):
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        folder = tmp_path_factory.mktemp("driver")
    else:
        pytest.skip("a real driver is installed, and a process can have only one")
    library = folder / "libcuda.so.1"
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library]
    subprocess.run(["cc", HERE / "scripted_cuda.c", *flags], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
        patch.setenv("PYTHONPATH", str(HERE), prepend=os.pathsep)
        patch.setenv("DRIVER_LOG", str(folder / "log"))
        ctypes.CDLL(str(library))
        yield folder / "log"


@pytest.fixture
def launches(scripted_driver, monkeypatch):
    """Plugs the scripted card in. It gives a function for the launches that the driver has logged since."""
    import scripted_card

    scripted_card.plug_in(monkeypatch.setattr)
    scripted_driver.write_text("")
    return lambda: [line for line in scripted_driver.read_text().splitlines() if line.startswith("launch")]
