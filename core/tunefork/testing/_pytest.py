"""The pytest plugin, which `-p tunefork.testing` loads."""

from __future__ import annotations

import functools
import os
from pathlib import Path

import pytest

from .._errors import warn_once
from .._plugins.selection import pick_device


@functools.cache
def _has_gpu() -> bool:
    return pick_device(None, None).kind == "cuda"


class _Setting:
    """The hooks and fixtures that the pytest plugin applies to every test."""

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.get_closest_marker("gpu") and not _has_gpu():
            pytest.skip("needs a GPU")

    @pytest.fixture(autouse=True)
    def _tunefork_store(self, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
        """Each test has an empty store of its own, and none of the settings of whoever runs the tests."""
        for name in [name for name in os.environ if name.startswith("TUNEFORK_")]:
            monkeypatch.delenv(name)
        warn_once.cache_clear()
        folder = tmp_path_factory.mktemp("store")
        monkeypatch.setenv("TUNEFORK_STORE", str(folder))
        return folder

    @pytest.fixture
    def store(self, _tunefork_store: Path) -> Path:
        """That store's folder. A test may have a parameter of this name, and still has its own store."""
        return _tunefork_store


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: needs a GPU, and is skipped without one")
    config.pluginmanager.register(_Setting())
