"""Formats numbers, tables, progress and other people's text for a terminal.

This is the only module that uses rich, which it imports on first use. rich only lays text out: callers write the
strings themselves, so it never holds or redirects a stream. Text goes to it as `Text`, and is never read as markup.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console

_GAP = 2
_MAX_BAR_WIDTH = 30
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
    """A plain line for each row, with `printable` cells. The first `left` columns align left, and the rest right."""
    console = _console(io.StringIO(), _UNLIMITED_WIDTH)
    from rich.cells import cell_len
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
    lines = ["".join(part.text for part in line).rstrip() for line in console.render_lines(grid, pad=False)]
    return (lines + [""] * len(rows))[: len(rows)]  # rich draws nothing where every cell is empty.


def table_lines(rows: Sequence[Sequence[str]], *, left: int = 0) -> list[str]:
    """As `columns`, for rows of which the first is a header."""
    header, *body = columns(rows, left=left)
    return [_Header(header), *body]


def render_lines(lines: Iterable[str], stream: TextIO | None) -> str:
    """The lines as one `printable` text to write to `stream`. If that is a terminal, tables' headers are bold."""
    rendered = []
    for line in lines:
        if isinstance(line, _Header) and stream is not None and is_terminal(stream):
            rendered.append(_bold(line, stream))
        else:
            rendered.append(printable(line))
    return "\n".join(rendered)


def progress_line(done: float | None, text: str, stream: TextIO) -> str:
    """A bar and `text`, cut to fit one line of the terminal `stream`. `done` is from 0 to 1, or None if unknown."""
    width = (os.get_terminal_size(stream.fileno()).columns or 80) - 1
    console = _console(stream, width)
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    bar_width = min(_MAX_BAR_WIDTH, width // 6)
    grid = Table.grid(padding=(0, 1, 0, 0))
    grid.add_column(width=bar_width)
    grid.add_column(max_width=width - bar_width - 1, no_wrap=True, overflow="crop")
    grid.add_row(ProgressBar(total=None if done is None else 1, completed=done or 0), Text(printable(text)))
    with console.capture() as captured:
        console.print(grid)
    return captured.get().rstrip("\n")


def is_terminal(stream: TextIO | None) -> bool:
    """Whether `stream` is a terminal that takes escape codes. A program may have closed it, or put any object there."""
    try:
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, OSError, ValueError):
        return False


def _bold(line: str, stream: TextIO) -> str:
    console = _console(stream, _UNLIMITED_WIDTH)
    from rich.text import Text

    with console.capture() as captured:
        console.print(Text(line, style="bold"), end="", soft_wrap=True)
    return captured.get()


def _console(stream: TextIO, width: int) -> Console:
    """A console with the colours and encoding of `stream`. Call it ahead of any other import of rich."""
    with _random_state_kept() if "rich.style" not in sys.modules else contextlib.nullcontext():
        from rich.console import Console
    # With no height, rich ignores the width where TERM is dumb.
    return Console(file=stream, width=width, height=1 << 10, force_jupyter=False)


@contextlib.contextmanager
def _random_state_kept() -> Iterator[None]:
    """Undo the one draw that rich makes from `random` as it is imported, unless another thread has drawn too."""
    before = random.getstate()
    after_one_draw = random.Random()
    after_one_draw.setstate(before)
    after_one_draw.getrandbits(24)
    yield
    if random.getstate() == after_one_draw.getstate():
        random.setstate(before)


def short_hash(text: str) -> str:
    """The first 16 hex digits of the text's SHA-256. Stores are named by it, so it must never change."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
