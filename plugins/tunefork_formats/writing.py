"""Puts exported files in place, under names that stay inside their folder."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tunefork import Stored, TuneforkError, UsageError
from tunefork.kit import editing, printable, refuse_overwriting, warn_once, write_file


def save(path: Path, text: str) -> None:
    """By rename, so that a server that starts meanwhile reads a whole file."""
    with _writing(path):
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise UsageError(printable(f"cannot write {path}: it is not a plain file"))
        target.parent.mkdir(parents=True, exist_ok=True)
        write_file(target, text)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TuneforkError(printable(f"cannot write {path}: {error.strerror}")) from None


def _save_all(texts: Mapping[Path, str]) -> list[Path]:
    for path, text in texts.items():
        save(path, text)
    return list(texts)


def save_merged(
    merge: Callable[[], Mapping[Path, str]],
    records: Iterable[Stored],
    leader: Callable[[Path], Path] = lambda path: path,
) -> list[Path]:
    """For formats that add to a file. `merge` reads the files and gives their new texts, while other writers wait.

    It is first called without locks, to learn which files it writes. Files that depend on each other have one `leader`.
    """
    held: set[Path] = set()
    while True:
        with contextlib.ExitStack() as locks:
            for path in sorted(held):  # All writers lock in one order, so none waits for one that waits for it.
                with _writing(path):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    locks.enter_context(editing(path))
            texts = merge()
            needed = {leader(path).resolve() for path in texts}
            if needed <= held:
                _spare_the_store(texts, records)
                return _save_all(texts)
        held |= needed


def save_own(
    texts: Mapping[Path, str], records: Iterable[Stored], is_ours: Callable[[Path], bool], replace: bool
) -> list[Path]:
    """For formats that cannot be merged: an earlier export is replaced, and nothing else is."""
    _spare_the_store(texts, records)
    for path in texts:
        with sparing():
            if not replace and os.path.lexists(path) and not is_ours(path):
                raise UsageError(printable(f"{path} is not from an earlier export in this format"))
    return _save_all(texts)


def _spare_the_store(paths: Iterable[Path], records: Iterable[Stored]) -> None:
    refuse_overwriting(paths, (record.path for record in records if record.path))


def placed(texts: Mapping[str, str], out: Path | None, suffix: str) -> dict[Path, str]:
    """`out` is a folder, unless it ends like the format's files."""
    if out is None or out.suffix.lower() != suffix or out.is_dir():
        return {(out or Path()) / name: text for name, text in texts.items()}
    if len(texts) > 1:
        raise UsageError(printable(f"these records make {len(texts)} files: give a folder for {out}, or select fewer"))
    return {out: next(iter(texts.values()))} if texts else {}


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


def triton_version(record: Stored) -> str | None:
    found = re.match(r"triton ([\w.+]{1,40})", record.toolchain, re.ASCII)
    return found[1] if found else None
