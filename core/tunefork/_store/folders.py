"""The store's folders: `<kernel>/<edition>/<key>/`. A lookup goes straight to its path, however many there are."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from .._errors import log, warn_once
from .._system.locks import locked
from .._text import short_hash
from . import files
from .keys import Key, distance
from .location import make_store
from .pins import is_pin_file, read_pins
from .records import Record

CALL = "call.json"
RECORD = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.json")
LOG = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}-\d+\.jsonl")
_KEY = "key.json"
PATIENCE_S = 300.0


def _read_key(data: Any) -> Key:
    return Key.from_json(data["key"])


def folder_name(kernel: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", kernel)[:80] or "_"


@attrs.frozen(slots=False)
class KeyFolder:
    """All that is stored for one key: records of finished searches, logs of unfinished ones, and a noted call."""

    root: Path
    key: Key

    @functools.cached_property
    def path(self) -> Path:
        return self.root / folder_name(self.key.kernel) / self.key.edition / self.key.id

    def path_of(self, name: str) -> Path:
        return self.path / name

    def id_of(self, name: str) -> str:
        """What users call one of its files."""
        return short_hash(f"{self.key.id}/{name}")[:10]

    def names(self, pattern: re.Pattern[str]) -> list[str]:
        return [name for name in files.names_in(self.path) if pattern.fullmatch(name)]

    def record(self, name: str) -> Record | None:
        return files.read(self.path / name, Record.from_json)

    def records(self, prefix: str = "") -> dict[str, Record]:
        """By file name, oldest first."""
        found = ((name, self.record(name)) for name in self.names(RECORD) if name.startswith(prefix))
        return dict(sorted(((name, each) for name, each in found if each), key=lambda item: item[1].finished))

    def open(self) -> bool:
        """Make the folder, if it is not there. A key that spells out what this one conceals is replaced."""
        path = self.path / _KEY
        if (found := files.read(path, _read_key)) is not None and (found.has_digests or not self.key.has_digests):
            return True
        return files.write(path, {"key": self.key.to_json()}, _read_key, self.root)

    def write(self, name: str, data: Mapping[str, Any], parse: Callable[[Any], object]) -> bool:
        """Put one of its files in place. A noted call holds the program's data, so only its owner may read it."""
        return self.open() and files.write(self.path / name, data, parse, self.root, private=name == CALL)

    def remove(self, *names: str) -> None:
        """Remove files, and the key_folder itself once it holds nothing else."""
        try:
            for name in names:
                (self.path / name).unlink(missing_ok=True)
            if files.names_in(self.path) == [_KEY] and files.read(self.path / _KEY, _read_key) is not None:
                (self.path / _KEY).unlink()
                self.path.rmdir()
        except OSError as error:
            files.cannot_write(self.root, error)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Be the only one to tune this key. Where the store takes no lock, go on without."""
        locks = self.root / ".locks"
        with contextlib.ExitStack() as stack:
            try:
                if not locks.is_dir():
                    make_store(self.root)
                    locks.mkdir(exist_ok=True)
                    (locks / ".gitignore").write_text("*\n")
                self._wait_for(locks / self.key.id, stack)
            except OSError as error:
                files.cannot_write(self.root, error)
            yield

    def is_locked(self) -> bool:
        """Whether some thread or process is tuning this key now."""
        try:
            with locked(self.root / ".locks" / self.key.id, timeout_s=0):
                return False
        except OSError as error:
            return isinstance(error, TimeoutError)

    def _wait_for(self, path: Path, stack: contextlib.ExitStack) -> None:
        """For as long as the holder's log grows. One that is stopped, or stuck, must not hold up the others."""
        before = None
        while before != (before := self._logged_bytes()):
            with contextlib.suppress(TimeoutError):
                stack.enter_context(locked(path, timeout_s=PATIENCE_S))
                return
        log.warning("another process is tuning %s but makes no progress, so this one tunes too", self.key.kernel)

    def _logged_bytes(self) -> int:
        with contextlib.suppress(OSError):
            return sum((self.path / name).stat().st_size for name in self.names(LOG))
        return -1

    def siblings(self) -> Iterator[KeyFolder]:
        return (
            key_folder
            for key_folder in _key_folders_in(self.root, self.path.parent)
            if key_folder.key.id != self.key.id
        )

    def neighbours(self) -> list[KeyFolder]:
        """The other calls of this edition that differ only in sizes, nearest first."""
        ranked = sorted(
            (distance(self.key.call, key_folder.key.call), key_folder.key.id, key_folder)
            for key_folder in self.siblings()
        )
        return [key_folder for gap, _, key_folder in ranked if gap < math.inf]


@attrs.frozen(slots=False)
class PinnedKeyFolder(KeyFolder):
    """A key's lines in a pin file."""

    @functools.cached_property
    def _records(self) -> Mapping[str, Record]:
        return read_pins(self.root).get(self.key.edition, {}).get(self.key.id, {})

    def path_of(self, name: str) -> Path:
        return self.root

    def names(self, pattern: re.Pattern[str]) -> list[str]:
        return sorted(filter(pattern.fullmatch, self._records))

    def record(self, name: str) -> Record | None:
        return self._records.get(name)

    def open(self) -> bool:
        warn_once(f"the store {self.root} is a pin file, so nothing new is kept: use frozen mode, or a folder")
        return False

    def remove(self, *names: str) -> None:
        pass

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        yield

    def siblings(self) -> Iterator[KeyFolder]:
        return (key_folder for key_folder in _pinned(self.root, self.key.edition) if key_folder.key.id != self.key.id)


def key_folder_at(root: Path, key: Key) -> KeyFolder:
    return (PinnedKeyFolder if is_pin_file(root) else KeyFolder)(root, key)


def _pinned(root: Path, edition: str) -> Iterator[KeyFolder]:
    for records in read_pins(root).get(edition, {}).values():
        yield PinnedKeyFolder(root, next(iter(records.values())).key)


def key_folders(root: Path, kernel: str | None = None, but: str | None = None) -> Iterator[KeyFolder]:
    """All key_folders, or one kernel's, less those of the edition `but`."""
    if is_pin_file(root):
        found = (key_folder for edition in read_pins(root) if edition != but for key_folder in _pinned(root, edition))
        yield from (key_folder for key_folder in found if kernel in (None, key_folder.key.kernel))
        return
    for name in files.names_in(root) if kernel is None else [folder_name(kernel)]:
        if not name.startswith("."):
            for edition in (each for each in files.names_in(root / name) if each != but):
                yield from (
                    each for each in _key_folders_in(root, root / name / edition) if kernel in (None, each.key.kernel)
                )


def _key_folders_in(root: Path, edition: Path) -> Iterator[KeyFolder]:
    for name in files.names_in(edition):
        # Records hold their key too, which serves if the key's own file is damaged.
        if (key := files.read(edition / name / _KEY, _read_key)) is None:
            records = filter(RECORD.fullmatch, files.names_in(edition / name))
            key = next(filter(None, (files.read(edition / name / file, _read_key) for file in records)), None)
        if key is not None and (key_folder := KeyFolder(root, key)).path == edition / name:
            yield key_folder
