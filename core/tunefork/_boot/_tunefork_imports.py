"""Runs an action once the program has imported a module, without importing that module itself."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any


def after_import(name: str, action: Callable[[], object]) -> None:
    """Call `action` as soon as the module `name` has been imported, which may be now."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watcher(name, action))


class _Watcher:
    """An import finder that wraps the loader which the other finders choose for one module.

    It stays on `sys.meta_path` from `after_import` until that module has been imported.
    """

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name, self._action = name, action
        self._asking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name != self._name or self._asking:
            return None
        self._asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._asking = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._finish)
        return spec

    def _finish(self) -> None:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)
        self._action()


class _Loader:
    """Stands in for a module's loader during one import, and calls `finish` once the module has run."""

    def __init__(self, inner: Any, finish: Callable[[], None]) -> None:
        self._inner, self._finish = inner, finish

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._inner
        self._inner.exec_module(module)
        self._finish()
