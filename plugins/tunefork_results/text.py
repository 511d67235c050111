"""Numbers and other people's text, as a terminal shows them."""

import sys
from collections.abc import Sequence


def duration(time_us: float) -> str:
    value, unit = (
        (time_us / 1e6, "s") if time_us >= 1e6 else (time_us / 1e3, "ms") if time_us >= 1e4 else (time_us, "us")
    )
    return f"{value:.{2 if value < 100 else 1}f} {unit}"


def printable(text: str) -> str:
    """Control characters in a name or an error must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]


def show(lines: Sequence[str]) -> None:
    text = "\n".join(map(printable, lines))
    try:
        print(text, flush=True)
    except OSError:  # Ctrl-C also ends the reader of a pipe, and the result must not go with it.
        print(text, file=sys.stderr, flush=True)
        raise
