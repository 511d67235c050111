"""The store's folders: `<kernel>/<edition>/<key>/`. A lookup goes straight to its path, however many there are."""

from __future__ import annotations

import contextlib
import errno
import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from .._errors import log, warn_once
from .._system.locks import is_claimed, locked
from .._system.slices import slices
from .._text import short_hash
from . import files
from .keys import Key, distance
from .location import make_store
from .pins import Pins, bundled_pins, is_pin_file, read_pins
from .records import Record
from .rules.rule import Rule, newest_of_each

CALL = "call.json"
RECORD = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}\.json")
LOG = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}-\d+\.jsonl")
_KEY = "key.json"
_RULES, _RULE = "rules", re.compile(r"[0-9a-f]{16}\.json")
PATIENCE_S = 300.0


def _read_key(data: Any) -> Key:
    return Key.from_json(data["key"])


def folder_name(kernel: str) -> str:
    """The name of a kernel's folder, made safe for any file system. Two kernels may share one."""
    return re.sub(r"[^A-Za-z0-9_]", "_", kernel)[:80] or "_"


@attrs.frozen(slots=False)
class KeyFolder:
    """The folder of one key: its records, the logs of its unfinished searches, and its recorded call.

    It holds only the store's root and the key, so anyone may make one at any time, and the folder need not exist. Use
    `key_folder_at` where the store may be a pin file.
    """

    root: Path
    key: Key

    @functools.cached_property
    def path(self) -> Path:
        return self.root / folder_name(self.key.kernel) / self.key.edition / self.key.id

    def path_of(self, name: str) -> Path:
        """The file on disk that holds the entry `name`."""
        return self.path / name

    def id_of(self, name: str) -> str:
        """The short ID by which users name the file `name`, as `tunefork show` prints it."""
        return short_hash(f"{self.key.id}/{name}")[:10]

    def names(self, pattern: re.Pattern[str]) -> list[str]:
        """The sorted names of the files that match `pattern`, which is `RECORD` or `LOG`."""
        return [name for name in files.names_in(self.path) if pattern.fullmatch(name)]

    def record(self, name: str) -> Record | None:
        """The record in the file `name`, or None if it is missing or cannot be used."""
        return files.read(self.path / name, Record.from_json)

    def records(self, prefix: str = "") -> dict[str, Record]:
        """The records whose file names start with `prefix`, by file name and oldest first."""
        found = {}
        for name in self.names(RECORD):
            if name.startswith(prefix) and (record := self.record(name)):
                found[name] = record
        return dict(sorted(found.items(), key=lambda item: item[1].finished))

    def open(self) -> bool:
        """Make the folder and its key file if need be, and return whether they are there.

        A stored key that spells out values which this key conceals is replaced by this one.
        """
        path = self.path / _KEY
        if (found := files.read(path, _read_key)) is not None and (found.has_digests or not self.key.has_digests):
            return True
        return files.write(path, {"key": self.key.to_json()}, _read_key, self.root)

    def write(self, name: str, data: Mapping[str, Any], parse: Callable[[Any], object]) -> bool:
        """Write one of the folder's files. A recorded call holds the program's data, so only its owner may read it."""
        return self.open() and files.write(self.path / name, data, parse, self.root, private=name == CALL)

    def remove(self, *names: str) -> None:
        """Remove files, and then the folder itself if only its key file is left."""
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
        """Hold the key's lock, so that nobody else tunes it. If the store cannot be locked, warn and go on without."""
        with contextlib.ExitStack() as stack, slices.if_left_alone(stack.close):
            try:
                with slices.unattended():
                    self._wait_for(self._lock_file(), stack)
            except OSError as error:
                files.cannot_write(self.root, error)
            yield

    @contextlib.contextmanager
    def lock_if_free(self) -> Iterator[bool]:
        """Hold the key's lock if that needs no waiting. Gives whether this thread has it, also from before."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locked(self._lock_file(), timeout_s=0))
                is_held = True
            except OSError as error:
                is_held = error.errno == errno.EDEADLK
            yield is_held

    @property
    def _lock_path(self) -> Path:
        return self.root / ".locks" / self.key.id

    def _lock_file(self) -> Path:
        locks = self._lock_path.parent
        if not locks.is_dir():
            make_store(self.root)
            locks.mkdir(exist_ok=True)
            (locks / ".gitignore").write_text("*\n")
        return self._lock_path

    def is_locked(self) -> bool:
        """Whether some thread or process is tuning this key now."""
        try:
            with locked(self._lock_path, timeout_s=0):
                return False
        except OSError as error:
            return isinstance(error, TimeoutError)

    def is_locked_by_another_thread(self) -> bool:
        return is_claimed(self._lock_path)

    def _wait_for(self, path: Path, stack: contextlib.ExitStack) -> None:
        """Take the lock at `path` onto `stack`, waiting for as long as its holder's log grows.

        A holder that is stopped or stuck must not hold up the others, so then this returns without the lock.
        """
        before, now = None, self._logged_bytes()
        while now != before:
            with contextlib.suppress(TimeoutError):
                stack.enter_context(locked(path, timeout_s=PATIENCE_S))
                return
            before, now = now, self._logged_bytes()
        log.warning("another process is tuning %s but makes no progress, so this one tunes too", self.key.kernel)

    def _logged_bytes(self) -> int:
        """The total size of the key's logs, or -1 if one cannot be read."""
        with contextlib.suppress(OSError):
            return sum((self.path / name).stat().st_size for name in self.names(LOG))
        return -1

    def siblings(self) -> Iterator[KeyFolder]:
        """The folders of the other keys of this edition."""
        return (other for other in _key_folders_in(self.root, self.path.parent) if other.key.id != self.key.id)

    def neighbours(self) -> list[KeyFolder]:
        """The other calls of this edition that differ only in sizes, nearest first."""
        ranked = sorted((distance(self.key.call, other.key.call), other.key.id, other) for other in self.siblings())
        return [other for gap, _, other in ranked if gap < math.inf]


@attrs.frozen(slots=False)
class PinnedKeyFolder(KeyFolder):
    """A key's lines in a pin file, read as if they were a folder. Here `root` is the file, and nothing is written."""

    @functools.cached_property
    def pins(self) -> Pins:
        """All that the file holds."""
        return read_pins(self.root).pins

    @functools.cached_property
    def _records(self) -> Mapping[str, Record]:
        return self.pins.get(self.key.edition, {}).get(self.key.id, {})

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
        keys = _pinned_keys(self.pins, self.key.edition)
        return (type(self)(self.root, key) for key in keys if key.id != self.key.id)


@attrs.frozen(slots=False)
class BundledKeyFolder(PinnedKeyFolder):
    """A key's winners in the bundle that this process uses. They stay with their binaries if the file is replaced."""

    @functools.cached_property
    def pins(self) -> Pins:
        return bundled_pins(self.root).pins

    def open(self) -> bool:
        return False


def key_folder_at(root: Path, key: Key) -> KeyFolder:
    """The folder of `key` in the store at `root`, which may be a pin file."""
    return (PinnedKeyFolder if is_pin_file(root) else KeyFolder)(root, key)


def _pinned_keys(pins: Pins, edition: str) -> Iterator[Key]:
    return (next(iter(records.values())).key for records in pins.get(edition, {}).values())


def key_folders(root: Path, kernel: str | None = None, but: str | None = None) -> Iterator[KeyFolder]:
    """The folders of all keys in a store, or of one kernel's keys. Those of the edition `but` are left out."""
    found = _all_pinned(root, but) if is_pin_file(root) else _all_on_disk(root, kernel, but)
    return (key_folder for key_folder in found if kernel in (None, key_folder.key.kernel))


def _all_pinned(root: Path, but: str | None) -> Iterator[KeyFolder]:
    for edition in (pins := read_pins(root).pins):
        if edition != but:
            yield from (PinnedKeyFolder(root, key) for key in _pinned_keys(pins, edition))


def _all_on_disk(root: Path, kernel: str | None, but: str | None) -> Iterator[KeyFolder]:
    """With `kernel`, only its folder is read, which may hold the keys of other kernels too."""
    names = files.names_in(root) if kernel is None else [folder_name(kernel)]
    for name in names:
        if name.startswith("."):
            continue
        for edition in files.names_in(root / name):
            if edition != but:
                yield from _key_folders_in(root, root / name / edition)


def _key_folders_in(root: Path, edition: Path) -> Iterator[KeyFolder]:
    """The key folders in one edition's folder. One that does not lie where its key belongs is passed over."""
    for name in files.names_in(edition):
        key = _key_of(edition / name)
        if key is None:
            continue
        key_folder = KeyFolder(root, key)
        if key_folder.path == edition / name:
            yield key_folder


def _key_of(folder: Path) -> Key | None:
    """The key that a folder is for. Records hold their key too, which serves if the key's own file is damaged."""
    if (key := files.read(folder / _KEY, _read_key)) is not None:
        return key
    for name in files.names_in(folder):
        if RECORD.fullmatch(name) and (key := files.read(folder / name, _read_key)) is not None:
            return key
    return None


def rule_path(root: Path, rule: Rule) -> Path:
    """The file that holds a rule in the store at `root`."""
    return root if is_pin_file(root) else root / folder_name(rule.kernel) / _RULES / f"{rule.id}.json"


def keep_rule(root: Path, rule: Rule) -> bool:
    """Write a rule into a store's folder, in place of an earlier one for the same calls. Returns whether it worked."""
    return files.write(rule_path(root, rule), rule.to_json(), Rule.from_json, root)


def rules_in(root: Path, kernel: str | None = None) -> list[Rule]:
    """All the rules in a store or a pin file, or those of one function, oldest first."""
    found = read_pins(root).rules if is_pin_file(root) else _rules_on_disk(root, kernel)
    return newest_of_each(rule for rule in found if kernel in (None, rule.kernel))


def _rules_on_disk(root: Path, kernel: str | None) -> Iterator[Rule]:
    """One that does not lie where it belongs is passed over."""
    for folder in files.names_in(root) if kernel is None else [folder_name(kernel)]:
        for name in filter(_RULE.fullmatch, files.names_in(root / folder / _RULES)):
            path = root / folder / _RULES / name
            if (rule := _read_rule(path, files.stamp(path))) is not None and rule_path(root, rule) == path:
                yield rule


@functools.lru_cache(maxsize=256)
def _read_rule(path: Path, stamp: object) -> Rule | None:
    """The rule in a file. `stamp` is only part of the cache's key, so that a changed file is read again."""
    return files.read(path, Rule.from_json)
