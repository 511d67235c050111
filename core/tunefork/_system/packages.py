"""Tells a package that an installer has put in place from the user's own code."""

from __future__ import annotations

from pathlib import Path


def is_in_site_packages(path: str | Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)


def records_of(package: str, folder: Path) -> list[str]:
    """The lists of files in a folder that name a package. `pip install --target` leaves one for each version."""
    records = (record.read_text(errors="replace") for record in sorted(folder.glob("*.dist-info/RECORD")))
    starts = (f"{package}/", f"{package}.py,")
    return [text for text in records if any(line.startswith(starts) for line in text.splitlines())]
