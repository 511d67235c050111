"""Holds the public surface to `public_surface.txt`. To write that anew: python tests/test_public_surface.py"""

import re
from pathlib import Path

import pytest

from support.pages import ROOT
from support.surface import MODULES, listing

PINNED = Path(__file__).with_name("public_surface.txt")


def test_the_public_surface_is_as_pinned():
    pinned, found = set(PINNED.read_text().splitlines()), set(listing())
    parts = {
        "Gone or changed. That breaks users, so keep the old beside the new (docs/reference/stability.md):": pinned
        - found,
        "New. If it is to be kept for good, document it and run `python tests/test_public_surface.py`:": found - pinned,
    }
    if message := "\n".join("\n    ".join([title, *sorted(lines)]) for title, lines in parts.items() if lines):
        pytest.fail(f"The public surface differs from tests/{PINNED.name}.\n{message}", pytrace=False)


def test_every_public_name_is_in_the_index():
    quoted = set(re.findall(r"`(\w+)[`(]", (ROOT / "docs/reference/stability.md").read_text()))
    assert [name for module in MODULES for name in module.__all__ if name not in quoted] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join(listing()) + "\n")
