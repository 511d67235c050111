"""Tells a package that an installer has put in place from the user's own code."""

from __future__ import annotations

import functools
from importlib import metadata
from pathlib import Path

GROUP = "tunefork.v1"
"""The entry points of plugins."""


@functools.cache
def own_packages() -> frozenset[str]:
    """tunefork and its plugins. They count as installed even when the install is editable."""
    plugins = (each.module.partition(".")[0] for each in metadata.entry_points(group=GROUP))
    return frozenset(["tunefork", "tunefork_kit", *plugins])


def is_in_site_packages(path: str | Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


def records_of(package: str, folder: Path) -> list[str]:
    """The lists of files in a folder that name a package. `pip install --target` leaves one for each version."""
    records = (record.read_text(errors="replace") for record in sorted(folder.glob("*.dist-info/RECORD")))
    starts = (f"{package}/", f"{package}.py,")
    return [text for text in records if any(line.startswith(starts) for line in text.splitlines())]
