"""What goes into a store from outside, and what comes out of one to be shipped."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .._errors import TuneforkError, UsageError
from .._model.config import Config, as_config
from .._model.stored import Stored
from .._run.environment import required_store
from .._run.history.seeds import MAX_SEEDS
from .._store import files
from .._store.calls import RecordedCall
from .._store.folders import CALL, KeyFolder, keep_rule, key_folders, rules_in
from .._store.imported import ForeignKey, Import, all_imports
from .._store.keys import portable
from .._store.pins import PinFile, is_pin_file, spell_pins
from .._store.records import Record
from .._store.rules.rule import Rule
from .._system.files import editing
from .._text import printable
from .stored import in_store

_Place = str | os.PathLike[str]
_MAX_KEYS = 10_000


def write_pins(path: _Place, records: Iterable[Stored], *, replace: bool = False) -> None:
    """Put the winners of records from `stored` in a pin file. Newer ones and others stay, unless `replace`.

    Their kernels' dispatch rules go along. Threads and processes that write to one file take turns, so each adds to
    what the others wrote.
    """
    file = Path(path).expanduser().resolve()
    if file.exists() and not file.is_file():
        raise UsageError(printable(f"cannot write the pin file {path}: it is not a plain file"))
    given = list(map(in_store, records))
    added = [(each.file_name, each.record) for each in given]
    rules = dict.fromkeys(rule for each in given for rule in each.kernel_rules)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with editing(file):
            earlier = PinFile() if replace or not file.exists() else _read_pins(file, ". It is left as it is")
            oldest_first = sorted([*earlier.records, *added], key=lambda item: item[1].finished)
            pins = {(record.key.id, name): (name, record) for name, record in oldest_first}
            files.put(file, spell_pins(pins.values(), [*earlier.rules, *rules]))
    except OSError as error:
        raise TuneforkError(printable(f"cannot write {path}: {error.strerror}")) from None


def merge_store(source: _Place, *, store: _Place | None = None) -> dict[str, int]:
    """Add another store, or a pin file, to the store. Of two records of one search, the newer stays.

    Returns how many files were "added", "replaced" and "kept" as they were.
    """
    root, other = _folder(store), Path(source).expanduser()
    counts = Counter({"added": 0, "replaced": 0, "kept": 0})
    if other.is_dir():
        found = list(key_folders(other))
        held = PinFile([item for key_folder in found for item in key_folder.records().items()], rules_in(other))
        for key_folder in found:
            if call := RecordedCall.of(key_folder):
                counts[_merge_call(KeyFolder(root, key_folder.key), call)] += 1
        for _, imported in list(all_imports(other)):
            added = _add(imported, root)
            counts["added" if added else "kept"] += 1
    else:
        held = _read_pins(other, "")
    for name, record in held.records:
        counts[_merge_record(KeyFolder(root, record.key), name, record)] += 1
    for rule in held.rules:
        counts[_merge_rule(root, rule)] += 1
    return dict(counts)


def import_configs(
    configs: Iterable[tuple[Mapping[str, Any] | Sequence[Any], Mapping[str, Any]]],
    *,
    origin: str,
    kernel: str | None = None,
    device: str | None = None,
    store: _Place | None = None,
) -> int:
    """Keep configs that were found elsewhere, to be tried early in searches. Returns how many it keeps.

    Args:
        configs: Pairs of a key and a config, best first. A key has named values, such as sizes and a dtype, or is a
            list of values in the order of the call's key. The first few configs of each key are kept.
        origin: Where they come from, for `tunefork show`.
        kernel: Without one, they go to any kernel that has those sizes and most of those tunables.
        device: The model that they were found on.
    """
    root = _folder(store)
    by_key: dict[object, tuple[ForeignKey, dict[Config, None]]] = {}
    for key, config in configs:
        values = _portable(key) if isinstance(key, Mapping) else tuple(map(portable, key))
        kept = by_key.setdefault(values, (values, {}))[1]
        if len(kept) < MAX_SEEDS:
            kept[_portable(as_config(config))] = None
        if len(by_key) > _MAX_KEYS:
            raise UsageError(printable(f"{origin} has more than the limit of {_MAX_KEYS:,} keys"))
    if not by_key:
        raise UsageError(printable(f"{origin} has no config that works"))
    entries = tuple((key, tuple(kept)) for key, kept in by_key.values())
    _add(Import(kernel=kernel, device=device, origin=origin, added=datetime.now(timezone.utc), entries=entries), root)
    return sum(len(kept) for _, kept in entries)


def _portable(values: Mapping[str, Any]) -> Config:
    return Config({str(name): portable(value) for name, value in values.items()})


def _folder(store: _Place | None) -> Path:
    """The root of the store to add to, which must not be a pin file."""
    root = required_store(store)
    if is_pin_file(root):
        raise UsageError(printable(f"the store {root} is a pin file, which takes no imports: give a folder"))
    return root


def _read_pins(path: Path, outcome: str) -> PinFile:
    """A pin file that the user named. `outcome` ends the error message if it cannot be read."""
    try:
        return files.read_strictly(path, PinFile.from_json)
    except ValueError as error:
        raise UsageError(printable(f"cannot read {path} as a pin file: {error}{outcome}")) from None


def _merge_call(key_folder: KeyFolder, call: RecordedCall) -> str:
    """Store a recorded call unless the folder has one. Returns "added" or "kept"."""
    if RecordedCall.of(key_folder) is not None:
        return "kept"
    _require_written(key_folder.write(CALL, call.to_json(), RecordedCall.from_json), key_folder.root)
    return "added"


def _merge_record(key_folder: KeyFolder, name: str, record: Record) -> str:
    """Store a record unless the folder has a newer one of that name. Returns "added", "replaced" or "kept"."""

    def rank(each: Record) -> tuple[datetime, int]:
        """Newer is better, then more trials: a pin has the time of the record that it was made from, but fewer."""
        return each.finished, len(each.result.trials)

    with key_folder.lock():
        if (own := key_folder.record(name)) is not None and rank(own) >= rank(record):
            return "kept"
        _require_written(key_folder.write(name, record.to_json(), Record.from_json), key_folder.root)
    return "added" if own is None else "replaced"


def _merge_rule(root: Path, rule: Rule) -> str:
    """Store a rule unless the store has a newer one for the same calls. Returns "added", "replaced" or "kept"."""
    own = next((each for each in rules_in(root, rule.kernel) if each.id == rule.id), None)
    if own is not None and own.finished >= rule.finished:
        return "kept"
    _require_written(keep_rule(root, rule), root)
    return "added" if own is None else "replaced"


def _add(imported: Import, root: Path) -> bool:
    """Store an import, and return whether it is new."""
    path = imported.path(root)
    if files.read(path, Import.from_json) is not None:
        return False
    _require_written(files.write(path, imported.to_json(), Import.from_json, root), root)
    return True


def _require_written(written: bool, root: Path) -> None:
    if not written:
        raise TuneforkError(printable(f"cannot write to the store {root}"))
