"""Tells the user's modules, which another process must not run again, from the installed ones that it imports."""

from __future__ import annotations

import functools
import importlib.machinery
import operator
import sys
import sysconfig
import types
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tunefork._system.packages import is_in_site_packages, records_of

_EXTENSIONS = tuple(importlib.machinery.EXTENSION_SUFFIXES)


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_users(scope: Mapping[str, Any], trusted: Collection[str]) -> bool:
    """Whether a module's globals are the user's. The `trusted` packages count as installed wherever they lie."""
    name = scope.get("__name__")
    if not isinstance(name, str) or name == "__main__":
        return True
    package = package_of(name)
    if package in trusted or package in sys.builtin_module_names or is_extension(scope):
        return False
    top = globals_of(sys.modules.get(package))
    file = top.get("__file__") or scope.get("__file__") or next(iter(scope.get("__path__") or ()), None)
    if not isinstance(file, str):
        return package not in sys.stdlib_module_names
    return not (file.endswith(_EXTENSIONS) or _is_installed(package, file))


def globals_of(module: object) -> dict[str, Any]:
    """Like `vars`, for any entry of `sys.modules`. It does not run a module that is loaded lazily."""
    names: dict[str, Any] = object.__getattribute__(module, "__dict__") if _is_module(module) else {}
    return names


def _is_module(value: object) -> bool:
    return issubclass(type(value), types.ModuleType)


def is_extension(scope: Mapping[str, Any]) -> bool:
    return str(scope.get("__file__")).endswith(_EXTENSIONS)


def is_registered(names: Mapping[str, Any]) -> bool:
    """Whether they are the globals of the module that `sys.modules` has under their name."""
    return getattr(sys.modules.get(str(names.get("__name__"))), "__dict__", None) is names


def module_of(value: object) -> types.ModuleType | None:
    """The loaded module that a function or a class says it is from."""
    name = getattr(value, "__module__", None)
    module = sys.modules.get(name) if isinstance(name, str) else None
    return module if isinstance(module, types.ModuleType) else None


def path_of(value: Any) -> str | None:
    """The `module:name` under which a function or a class is found, if it is."""
    try:
        found = operator.attrgetter(value.__qualname__)(module_of(value))
    except Exception:
        return None
    return f"{value.__module__}:{value.__qualname__}" if found is value else None


@functools.lru_cache(maxsize=4096)
def _is_installed(package: str, file: str) -> bool:
    path = Path(file)
    folder = next((each.parent for each in (path, *path.parents) if package_of(each.name) == package), None)
    if folder is None:  # It was loaded from a path under another name, so no import would find it.
        return package in sys.stdlib_module_names
    is_standard = folder == Path(sysconfig.get_path("stdlib"))
    return is_standard or is_in_site_packages(folder) or bool(records_of(package, folder))
