"""Reads and writes the store's files. A fault is a warning and a miss, and what was not read is not overwritten."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .._errors import describe, warn_once
from .._system.decoding import decode_text
from .._system.files import replace_file
from .location import make_store

T = TypeVar("T")

VERSION = 1
MAX_BYTES = 64 << 20
_MALFORMED = (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError)


class _Newer(Exception):
    """Raised for a file in a later format than `VERSION`. Its argument is that format's number."""


def names_in(folder: Path) -> list[str]:
    """The sorted names in a folder. A folder that is missing or cannot be read has none."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        warn_once(f"the store's folder {folder} cannot be read, and is ignored: {error.strerror}")
        return []


def read(path: Path, parse: Callable[[Any], T]) -> T | None:
    """What `parse` makes of a file's JSON. None if the file is missing, or, with a warning, if it cannot be used."""
    with _tolerating(path):
        return _parse(_text(path), parse)
    return None


def read_strictly(path: Path, parse: Callable[[Any], T]) -> T:
    """Read a file that the user has named. Unlike `read`, this raises a `ValueError` for any fault."""
    try:
        return parse_strictly(_text(path), parse)
    except OSError as error:
        raise ValueError(error.strerror) from None


def parse_strictly(text: str, parse: Callable[[Any], T]) -> T:
    """What `parse` makes of a file's text. It raises a `ValueError` for any fault."""
    try:
        return _parse(text, parse)
    except _Newer as newer:
        raise ValueError(f"it has format {newer}, from a newer tunefork than this one") from None
    except KeyError as error:
        raise ValueError(f"the field {error} is missing") from None
    except _MALFORMED as error:
        raise ValueError(str(error)[:200]) from None


def stamp(path: Path) -> object:
    """A value that changes whenever the file does, for use in the key of a cache. None for a missing file."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def read_lines(path: Path, parse: Callable[[Any], T]) -> tuple[list[T], bool]:
    """The entries of a log, and whether all of it was understood. A last line that was cut short is no fault."""
    entries: list[T] = []
    with _tolerating(path):
        lines = [line for line in _text(path).replace("\r", "\n").split("\n") if line.strip()]
        for number, line in enumerate(lines, 1):
            try:
                entries.append(_parse(line, parse))
            except json.JSONDecodeError:
                if number < len(lines):
                    raise
        return entries, True
    return entries, False


def write(
    path: Path, data: Mapping[str, Any], parse: Callable[[Any], object], root: Path, *, private: bool = False
) -> bool:
    """Write `data` as a whole file of the store at `root`, and return whether that worked.

    A file that is already there is first read with `parse`. If it is damaged, it is renamed and kept. If it is newer or
    cannot be read, it is left as it is and nothing is written.
    """
    try:
        text = _layout({"version": VERSION, **data})
        damaged = None
        try:
            _parse(_text(path), parse)
        except FileNotFoundError:
            make_store(root)
        except _Newer:
            return False
        except _MALFORMED:
            damaged = path.rename(path.with_name(f"{path.name}.damaged-{time.time_ns()}"))
        put(path, text, like=damaged, private=private)
    except OSError as error:
        cannot_write(root, error)
        return False
    return True


def put(path: Path, text: str, *, like: Path | None = None, private: bool = False) -> None:
    """Write a file as `replace_file` does, if it is small enough to be read again. Raises `OSError`."""
    if len(content := text.encode()) > MAX_BYTES:
        raise OSError(0, f"{path.name} would be larger than {MAX_BYTES >> 20} MiB")
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, content, like=like, private=private)


def append(path: Path, data: Mapping[str, Any], root: Path) -> bool:
    """Add one line to a log, and return whether that worked."""
    try:
        with open(path, "ab") as file:
            file.write(json.dumps({"version": VERSION, **data}, allow_nan=False).encode() + b"\n")
    except OSError as error:
        cannot_write(root, error)
        return False
    return True


def remove(path: Path, root: Path) -> bool:
    """Delete a file if it is there, and return whether it is gone."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        cannot_write(root, error)
        return False
    return True


def cannot_write(root: Path, error: OSError) -> None:
    """Warn, once, that the store at `root` cannot be written."""
    warn_once(f"the store {root} cannot be written, so results are not kept: {error.strerror or error}")


@contextlib.contextmanager
def _tolerating(path: Path) -> Iterator[None]:
    """End the block early if reading `path` fails, with a warning unless the file is merely missing."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        pass
    except _Newer as newer:
        warn_once(f"{path} has format {newer}, from a newer tunefork than this one: it is ignored and left as it is")
    except OSError as error:
        warn_once(f"{path} cannot be read, and is ignored: {error.strerror}")
    except _MALFORMED as error:
        warn_once(f"{path} is damaged, and is ignored: {describe(error)[:200]}")


def _text(path: Path) -> str:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a plain file")
    if status.st_size > MAX_BYTES:
        raise OSError(0, f"it is larger than {MAX_BYTES >> 20} MiB")
    return decode_text(path.read_bytes())


def _parse(text: str, parse: Callable[[Any], T]) -> T:
    """Give the JSON in `text` to `parse`, once its version is known to be one that this release reads."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    data = json.loads(text, parse_constant=refuse)
    if not isinstance(data, dict) or type(data.get("version")) is not int or data["version"] < 1:
        raise ValueError("it has no version")
    if data["version"] > VERSION:
        raise _Newer(data["version"])
    return parse(data)


def _layout(data: Mapping[str, Any]) -> str:
    """A file's JSON, with one line for each field, trial and entry, so that a diff is readable."""

    def field(name: str, value: Any) -> str:
        if name not in ("trials", "entries"):
            return f"{json.dumps(name)}: {json.dumps(value, allow_nan=False)}"
        return f'"{name}": [\n' + ",\n".join(json.dumps(item, allow_nan=False) for item in value) + "\n]"

    return "{\n" + ",\n".join(field(name, value) for name, value in data.items()) + "\n}\n"
