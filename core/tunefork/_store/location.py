"""Where the default store lies, and who may read it."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from .._errors import warn_once


def make_store(root: Path) -> None:
    """Make a store's folder if it is not there. Only its owner may open the default store. Raises `OSError`."""
    root.mkdir(0o700 if root == default_store() else 0o777, parents=True, exist_ok=True)


def default_store() -> Path:
    """The folder `tunefork` in the user's cache."""
    cache = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.path.abspath(cache), "tunefork")


def close_to_others(folder: Path) -> None:
    """Take all permissions on a folder from its group and from others, which puts its files out of their reach."""
    try:
        mode = folder.stat().st_mode
    except OSError:  # Whoever reads or writes the store will say what is wrong.
        return
    if stat.S_ISDIR(mode) and mode & 0o077:
        try:
            folder.chmod(stat.S_IMODE(mode) & ~0o077)
        except OSError as error:
            warn_once(f"the store {folder} is open to other users, and cannot be closed: {error.strerror}")
