"""Settings that the caller left open: from `tunefork run`, else TUNEFORK_* variables, else pyproject.toml."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, cast, get_args

from .._errors import UsageError, warn_once
from .._store.location import close_to_others, default_store
from .._system.project import nearest_table

Mode = Literal["tune", "background", "record", "frozen", "off"]

MODES: tuple[Mode, ...] = get_args(Mode)
NAMES = ("store", "mode", "bucket", "explain", "on_miss")
# A bundle is code, so a pyproject.toml that merely lies above the working folder may not name one.
VARIABLES = (*NAMES, "bundle")
OVERRIDES = "override"
SESSION = "TUNEFORK_RUN"
_NO, _YES = ("0", "false", "no", "off"), ("1", "true", "yes", "on")


class MissingStore(UsageError):
    """A store that was named, and that nothing will create, does not exist."""


def session() -> dict[str, Any]:
    """What `tunefork run` or `install` passed down to this process."""
    return cast(dict[str, Any], json.loads(os.environ.get(SESSION) or "{}"))


def preference(name: str, given: Any) -> tuple[Any, str]:
    """A setting's value, or None, and where it came from."""
    if given is not None:
        return given, name
    if (value := session().get("settings", {}).get(name)) is not None:
        return value, name
    if text := os.environ.get(variable := f"TUNEFORK_{name.upper()}", "").strip():
        return text, variable
    if name not in NAMES:
        return None, name
    try:
        path, table = project(os.getcwd())
    except FileNotFoundError:
        return None, name
    value = table.get(name)
    if name == "store" and isinstance(value, str) and value.lower() not in _NO:
        value = path.parent / os.path.expanduser(value)
    return value, f"{name} in {path}"


def read_mode(given: object = None) -> Mode:
    value, origin = preference("mode", given)
    if (mode := "tune" if value is None else str(value).lower()) not in MODES:
        raise UsageError(f"{origin} must be one of {', '.join(MODES)}, not {value!r}")
    return mode


def read_explain(given: object = None) -> bool:
    value, origin = preference("explain", given)
    if value is not None and str(value).lower() not in (*_YES, *_NO):
        raise UsageError(f"{origin} must be true or false, not {value!r}")
    return str(value).lower() in _YES


def fails_on_miss(given: object = None) -> bool:
    """Whether `on_miss` is "error"."""
    value, origin = preference("on_miss", given)
    if (word := "guess" if value is None else str(value).lower()) not in ("guess", "error"):
        raise UsageError(f"{origin} must be guess or error, not {value!r}")
    return word == "error"


def read_bundle(given: object = None) -> Path | None:
    """The path of the bundle that was named, if any."""
    value, origin = preference("bundle", given)
    if value is None or value is False:
        return None
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise UsageError(f"{origin} must be a file, not {value!r}")
    return Path(os.path.abspath(os.path.expanduser(value)))


def read_store(given: object = None) -> Path | None:
    """The store's folder or pin file, or None if it is off."""
    value, origin = preference("store", given)
    word = str(value).lower() if isinstance(value, str | bool) else None
    if word in _NO:
        return None
    if value is None or word in _YES:
        value = default_store()
    if not isinstance(value, str | os.PathLike) or not str(value) or "\0" in str(value):
        raise UsageError(f"{origin} must be a folder, or false for no store, not {value!r}")
    root = Path(os.path.abspath(os.path.expanduser(value)))
    if root == default_store():
        close_to_others(root)
    return root


def required_store(given: object) -> Path:
    """The store, for work that cannot do without one."""
    if (root := read_store(given)) is None:
        raise UsageError("the store is off: give --store DIR")
    return root


def existing_store(given: object) -> Path:
    """The store to read. One that the caller named must exist, and the usual one may not have been made yet."""
    root = required_store(given)
    if given is not None and not root.exists():
        raise MissingStore(f"the store {root} does not exist")
    return root


def refuse_missing(store: Path | None) -> None:
    """For frozen mode. A mistyped path must not pass for a store that knows nothing."""
    if store is not None and store != default_store() and not os.path.exists(store):
        raise MissingStore(f"the store {store} does not exist, and frozen mode would never make it")


@functools.cache
def project(folder: str) -> tuple[Path, Mapping[str, Any]]:
    """The nearest pyproject.toml that has a [tool.tunefork] table, and the table."""
    path, table = nearest_table(folder)
    for name in table.keys() - {*NAMES, OVERRIDES}:
        warn_once(f"[tool.tunefork] in {path} has no setting {name!r}: its settings are {', '.join(NAMES)}")
    return path, table
