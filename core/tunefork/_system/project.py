"""Finds and reads the table [tool.tunefork] of a project."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._errors import UsageError
from .decoding import decode_text

_MAX_PROJECT_BYTES = 1 << 20


def nearest_table(folder: str) -> tuple[Path, Mapping[str, Any]]:
    """The nearest pyproject.toml that has the table, and the table."""
    for path in (parent / "pyproject.toml" for parent in (Path(folder), *Path(folder).parents)):
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_PROJECT_BYTES + 1)
        except OSError:
            continue
        text = decode_text(content)
        if "tunefork" in text and (table := _table(path, text)) is not None:
            return path, table
    return Path("pyproject.toml"), {}


def _table(path: Path, text: str) -> Mapping[str, Any] | None:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        if len(text) > _MAX_PROJECT_BYTES:
            raise ValueError("it is larger than 1 MiB")
        table = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n")).get("tool", {}).get("tunefork")
        return None if table is None else dict(table.items())
    except (ValueError, AttributeError, RecursionError) as error:
        # Going on without it could tune where `frozen` was asked for.
        raise UsageError(f"cannot read tunefork's settings from {path}: {error}") from None
