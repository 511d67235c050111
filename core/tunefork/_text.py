"""Formats numbers, tables and other people's text for a terminal. rich is imported only once a table is laid out."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterable, Sequence
from typing import TextIO

_GAP = 2
# No table is wrapped or cut, so that a row stays one line for grep.
_UNLIMITED_WIDTH = 1 << 30


class _Header(str):
    """The first line of a table: plain text that `table_lines` marks, and that `render_lines` may print in bold."""


def duration(time_us: float) -> str:
    """A time with its unit: us, ms or s."""
    if time_us >= 1e6:
        value, unit = time_us / 1e6, "s"
    elif time_us >= 1e4:
        value, unit = time_us / 1e3, "ms"
    else:
        value, unit = time_us, "us"
    decimals = 2 if value < 100 else 1
    return f"{value:.{decimals}f} {unit}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 record" and "2 records"."""
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def printable(text: str) -> str:
    """The text with its control characters escaped, so that a name or an error cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def columns(rows: Sequence[Sequence[str]], *, left: int = 0) -> list[str]:
    """A plain line for each row, with its cells `printable`. The first `left` columns align left, and the rest right."""
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # Each column goes in as one cell of many lines, which rich lays out several times faster than a cell for each row.
    grid, blocks = Table.grid(), []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = [printable(cell) for cell in column]
        grid.add_column(width=_GAP)
        grid.add_column(width=max(map(cell_len, cells)), justify="left" if index < left else "right", no_wrap=True)
        blocks += [Text(), Text("\n".join(cells))]
    grid.add_row(*blocks)
    console = Console(file=io.StringIO(), width=_UNLIMITED_WIDTH, force_jupyter=False)
    lines = ["".join(part.text for part in line).rstrip() for line in console.render_lines(grid, pad=False)]
    return (lines + [""] * len(rows))[: len(rows)]  # rich draws nothing where every cell is empty.


def table_lines(rows: Sequence[Sequence[str]], *, left: int = 0) -> list[str]:
    """As `columns`, for rows of which the first is a header."""
    header, *body = columns(rows, left=left)
    return [_Header(header), *body]


def render_lines(lines: Iterable[str], stream: TextIO | None) -> str:
    """The lines as one `printable` text to write to `stream`. If that is a terminal, tables' headers are bold."""
    on_terminal = stream is not None and stream.isatty()
    return "\n".join(
        _bold(line, stream) if on_terminal and isinstance(line, _Header) else printable(line) for line in lines
    )


def _bold(line: str, stream: TextIO | None) -> str:
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, force_jupyter=False)
    with console.capture() as captured:
        console.print(Text(line, style="bold"), end="", soft_wrap=True)
    return captured.get()


def short_hash(text: str) -> str:
    """The first 16 hex digits of the text's SHA-256. Stores are named by it, so it must never change."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
