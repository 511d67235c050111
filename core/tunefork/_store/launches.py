"""The launches that a program made with its winners, in order: `<store>/.launches/<edition>.json`.

A program is known by the edition of the first kernel that it tunes. The list only says what to compile early.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from . import files

MAX_LAUNCHES = 256


@attrs.frozen
class NotedLaunch:
    """One binary that the program launched."""

    adapter: str
    group: str
    """Launches that may be confused share it. It is the function's name."""
    data: Any


def read_launches(root: Path, edition: str) -> dict[str, NotedLaunch]:
    """By the binary's digest."""
    return files.read(_path(root, edition), _parse) or {}


def write_launches(root: Path, edition: str, launches: Mapping[str, NotedLaunch]) -> None:
    entries = [{"digest": digest, **attrs.asdict(each, recurse=False)} for digest, each in launches.items()]
    files.write(_path(root, edition), {"entries": entries[:MAX_LAUNCHES]}, _parse, root)


def _path(root: Path, edition: str) -> Path:
    return root / ".launches" / f"{edition}.json"


def _parse(data: Any) -> dict[str, NotedLaunch]:
    return {
        str(each["digest"]): NotedLaunch(str(each["adapter"]), str(each["group"]), each["data"])
        for each in data["entries"][:MAX_LAUNCHES]
    }
