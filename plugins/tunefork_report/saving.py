"""Writes a page to its file."""

import os
from pathlib import Path

from tunefork import TuneforkError, UsageError
from tunefork.kit import write_file

DEFAULT_PATH = Path("tunefork-report.html")
# A run in full takes about half a second to draw.
DEFAULT_DETAILS = 24


def check_writable(path: Path) -> None:
    if os.path.isdir(path):
        raise UsageError(f"{path} is a folder: name the report's file, such as {path / DEFAULT_PATH}")
    if os.path.isfile(path) and os.path.getsize(path) and path.resolve().suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path} exists and is no web page, so it is left as it is: end the name in .html")
    if not os.path.isdir(path.parent):
        raise UsageError(f"the report's folder {path.parent} does not exist")


def save(html: str, path: Path) -> None:
    """A browser that reloads during a sweep sees the old page or the new one, never half of one."""
    try:
        write_file(path, html)
    except OSError as error:
        raise TuneforkError(f"cannot write the report to {path}: {error.strerror}") from None
