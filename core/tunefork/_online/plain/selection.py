"""Says which kernels `--all` is meant for."""

from __future__ import annotations

import fnmatch
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from ..._errors import UsageError
from ..._run.environment import read_bundle, session
from ..._run.settings import as_list
from ..._store.bundles import open_bundle
from ..._system.scripts import LOADED_FILE, is_script

SELECTING = ("all", "only", "skip")
"""The settings of `install` that are read here."""


def names_of(function: Any) -> list[str]:
    """Each `module:kernel` that a user may call a function by. A script goes by its file's name too."""
    modules = [str(function.__module__)]
    if is_script(modules[0]) or modules[0].startswith(LOADED_FILE):
        run_as = getattr(function.__globals__.get("__spec__"), "name", "__main__")
        modules = [PurePath(function.__code__.co_filename).stem, run_as, "__main__"]
    names = dict.fromkeys([function.__name__, function.__qualname__])
    return [f"{module}:{name}" for module in modules for name in names]


def is_selected(function: Any) -> bool:
    """Whether `--all` is in force for the kernel that is made from this Python function."""
    settings, names = _in_force(), names_of(function)

    def matches(setting: str) -> bool:
        # A glob with no colon may mean the module, the kernel or both.
        parts = [*names, *(part for name in names for part in name.split(":"))]
        return any(fnmatch.fnmatchcase(part, glob) for glob in as_list(settings.get(setting) or ()) for part in parts)

    return bool(settings.get("all")) and (matches("only") or not settings.get("only")) and not matches("skip")


def selects_any(settings: Mapping[str, Any] = {}) -> bool:
    """Whether `--all` is in force, or will be with these further settings."""
    return bool({**_in_force(settings.get("bundle")), **settings}.get("all"))


def validate(settings: Mapping[str, Any]) -> None:
    """Refuse values that would select nothing by mistake."""
    if not isinstance(settings.get("all"), bool | None):
        raise UsageError(f"all must be True or False, not {settings['all']!r}: give globs to only=")
    for name in ("only", "skip"):
        globs = as_list(settings.get(name) or ())
        if not all(isinstance(glob, str) and glob.strip() for glob in globs):
            raise UsageError(f"{name} takes globs such as 'liger_kernel.*' or 'ops:softmax_*', not {settings[name]!r}")
        if globs and not selects_any(settings):
            raise UsageError(f"--{name} narrows --all: give that too")


def _in_force(bundle: object = None) -> dict[str, Any]:
    """A bundle's winners are of no use unless the same launches are taken over again."""
    path = read_bundle(bundle)
    return {**(open_bundle(path).settings if path else {}), **session().get("settings", {})}
