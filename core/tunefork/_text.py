"""Numbers and other people's text, as a terminal shows them."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence


def duration(time_us: float) -> str:
    """A time with its unit: us, ms or s."""
    value, unit = (
        (time_us / 1e6, "s") if time_us >= 1e6 else (time_us / 1e3, "ms") if time_us >= 1e4 else (time_us, "us")
    )
    return f"{value:.{2 if value < 100 else 1}f} {unit}"


def printable(text: str) -> str:
    """Control characters in a name or an error must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def columns(rows: Sequence[Sequence[str]], *, left: int = 0) -> list[str]:
    """The first `left` columns are aligned to the left, and the rest to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = (((str.ljust if i < left else str.rjust)(cell, widths[i]) for i, cell in enumerate(row)) for row in rows)
    return [("  " + "  ".join(cells)).rstrip() for cells in aligned]


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
