"""What a handler needs to save a result."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from tunefork._system.files import replace_file

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?(e[-+]?[0-9]+)?")
_FORMULA = re.compile(r"['\s]*[-=+@]|[' ]*[\t\r]")
# The csv module reads no cell of over 131,072 characters.
_MAX_CELL = 100_000


def write_file(path: Path, text: str) -> None:
    """Write UTF-8 by rename, so that no reader sees half a file and a failure keeps the old one. Raises `OSError`.

    The file keeps its permissions. A link is followed. A pipe or a device cannot be replaced, and is written to.
    """
    data = text.encode(errors="backslashreplace")
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    replace_file(path.resolve(), data)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Rows as CSV. Text that a spreadsheet would run gets a leading apostrophe, which tunefork's reader takes off."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_guarded, row) for row in rows)
    return text.getvalue()


def _guarded(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.replace("\0", "\\0")[:_MAX_CELL]
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
