import functools
import os

import pytest
from hypothesis import settings

from tunefork.kit import warn_once

settings.register_profile("quick", max_examples=60, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@functools.cache
def has_gpu():
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def triton_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


@pytest.fixture(autouse=True)
def store(tmp_path_factory, monkeypatch):
    """Each test has an empty store of its own, and none of the settings of whoever runs the tests."""
    for name in [name for name in os.environ if name.startswith("TUNEFORK_")]:
        monkeypatch.delenv(name)
    warn_once.cache_clear()
    folder = tmp_path_factory.mktemp("store")
    monkeypatch.setenv("TUNEFORK_STORE", str(folder))
    return folder
