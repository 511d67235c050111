"""Puts exported files in place, under names that stay inside their folder."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tunefork import TuneforkError, UsageError
from tunefork.kit import printable, warn_once, write_file


def save(path: Path, text: str) -> None:
    """By rename, so that a server that starts meanwhile reads a whole file."""
    try:
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise UsageError(printable(f"cannot write {path}: it is not a plain file"))
        target.parent.mkdir(parents=True, exist_ok=True)
        write_file(target, text)
    except OSError as error:
        raise TuneforkError(printable(f"cannot write {path}: {error.strerror}")) from None


def save_all(texts: Mapping[Path, str]) -> list[Path]:
    for path, text in texts.items():
        save(path, text)
    return list(texts)


def save_own(texts: Mapping[Path, str], is_ours: Callable[[Path], bool], replace: bool) -> list[Path]:
    """For formats that cannot be merged: an earlier export is replaced, and nothing else is."""
    for path in texts:
        with sparing():
            if not replace and os.path.lexists(path) and not is_ours(path):
                raise UsageError(printable(f"{path} is not from an earlier export in this format"))
    return save_all(texts)


def placed(texts: Mapping[str, str], out: Path | None, suffix: str) -> dict[Path, str]:
    """`out` is a folder, unless it ends like the format's files."""
    if out is None or out.suffix.lower() != suffix or out.is_dir():
        return {(out or Path()) / name: text for name, text in texts.items()}
    if len(texts) > 1:
        raise UsageError(printable(f"these records make {len(texts)} files: give a folder for {out}, or select fewer"))
    return dict.fromkeys([out] * len(texts), "".join(texts.values()))


@contextlib.contextmanager
def sparing() -> Iterator[None]:
    """Around the reading of a file that is about to be replaced."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{error}. It is left as it is: move it away, or export with --replace") from None


def file_stem(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", name)[:80] or "_"


def is_plain(value: Any) -> bool:
    """False for what the store holds only by a label, such as a function or `tl.float16`."""
    return all(map(is_plain, value)) if type(value) is tuple else isinstance(value, str | int | float | None)


def warn(message: str) -> None:
    warn_once(printable(message))
