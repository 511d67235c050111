"""Finds the files of a store that `tunefork show` lists."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from datetime import datetime, timezone
from pathlib import Path

import attrs

from ..._run.history.stored_search import read_log_line
from ..._store import files
from ..._store.calls import RecordedCall
from ..._store.folders import CALL, LOG, KeyFolder, key_folders, rule_path, rules_in
from ..._store.imported import ANY_KERNEL, Import, all_imports
from ..._store.keys import concealed, spell
from ..._store.records import Record
from ..._store.rules.rule import Rule


@attrs.frozen
class KeyEntry:
    """One file in a key's folder: a record, the log of an unfinished search, or a recorded call."""

    key_folder: KeyFolder
    name: str
    state: str
    changed: datetime
    record: Record | None = None

    @property
    def id(self) -> str:
        return self.key_folder.id_of(self.name)

    @property
    def kernel(self) -> str:
        return self.key_folder.key.kernel

    @property
    def source(self) -> str:
        return self.key_folder.key.source

    @property
    def path(self) -> Path:
        return self.key_folder.path_of(self.name)


@attrs.frozen
class ImportEntry:
    """One file of configs that were imported from another tool."""

    path: Path
    content: Import
    source: str = ""

    @property
    def id(self) -> str:
        return self.path.stem[:10]

    @property
    def kernel(self) -> str:
        return self.content.kernel or ANY_KERNEL

    @property
    def changed(self) -> datetime:
        return self.content.added


@attrs.frozen
class RuleEntry:
    """The dispatch rule of one sweep."""

    path: Path
    rule: Rule

    @property
    def id(self) -> str:
        return self.rule.id[:10]

    @property
    def kernel(self) -> str:
        return self.rule.kernel

    @property
    def source(self) -> str:
        return self.rule.source

    @property
    def changed(self) -> datetime:
        return self.rule.finished


@attrs.frozen
class Entries:
    """Some of a store's entries, by kind."""

    keys: list[KeyEntry]
    imports: list[ImportEntry]
    rules: list[RuleEntry]

    def all(self) -> list[KeyEntry | ImportEntry | RuleEntry]:
        return [*self.keys, *self.imports, *self.rules]

    def only(self, ids: Collection[str]) -> Entries:
        return Entries(
            [entry for entry in self.keys if entry.id in ids],
            [entry for entry in self.imports if entry.id in ids],
            [entry for entry in self.rules if entry.id in ids],
        )


def entries_in(root: Path) -> Entries:
    rules = [RuleEntry(rule_path(root, rule), rule) for rule in rules_in(root)]
    return Entries(key_entries(root), import_entries(root), sorted(rules, key=lambda entry: entry.kernel))


def key_entries(root: Path) -> list[KeyEntry]:
    """The files of every key, by kernel, device and size. One that cannot be read is left out, and so never pruned."""
    return sorted((entry for key_folder in key_folders(root) for entry in _entries_in(key_folder)), key=_order)


def import_entries(root: Path) -> list[ImportEntry]:
    entries = [ImportEntry(path, content) for path, content in all_imports(root)]
    return sorted(entries, key=lambda entry: (entry.kernel, entry.changed))


def only_superseded(entries: Entries) -> Entries:
    """The records whose function, device and call have a newer one, of another source or toolchain.

    A rule is superseded once all the records of its sweep's edition are.
    """
    records = [entry for entry in entries.keys if entry.record]
    oldest_first = sorted(records, key=lambda entry: entry.changed)
    newest_edition = {_subject(entry): entry.key_folder.key.edition for entry in oldest_first}
    old = [entry for entry in records if entry.key_folder.key.edition != newest_edition[_subject(entry)]]
    ended = {entry.key_folder.key.edition for entry in old} - set(newest_edition.values())
    return Entries(old, [], [entry for entry in entries.rules if entry.rule.sweep in ended])


def _entries_in(key_folder: KeyFolder) -> Iterator[KeyEntry]:
    for name, record in key_folder.records().items():
        yield KeyEntry(key_folder, name, record.result.checked or "unchecked", record.finished, record)
    states = {}
    for name in key_folder.names(LOG):
        _, understood = files.read_lines(key_folder.path / name, read_log_line)
        if understood:
            states[name] = "unfinished"
    if RecordedCall.of(key_folder):
        states[CALL] = "recorded call"
    for name, state in states.items():
        try:
            changed = datetime.fromtimestamp((key_folder.path / name).stat().st_mtime, timezone.utc)
        except OSError:  # Its search has just finished.
            continue
        yield KeyEntry(key_folder, name, state, changed)


def _order(entry: KeyEntry) -> tuple[str, str, list[int], str, datetime]:
    key = entry.key_folder.key
    sizes = [value for value in key.call.values() if type(value) is int]
    return key.kernel, key.device, sizes, spell(key.call), entry.changed


def _subject(entry: KeyEntry) -> Hashable:
    """What a record is about, whatever the source and toolchain: its function, device and call."""
    assert entry.record is not None
    key, definition = entry.key_folder.key, entry.record.definition
    # Closures, lambdas and scripts share their names with others that may well be in use.
    function = key.source if "<" in definition or definition.startswith("__main__") else definition
    return key.kernel, function, key.device, frozenset(map(concealed, key.call.items()))
