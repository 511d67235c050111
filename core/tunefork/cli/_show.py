"""`tunefork show`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sized
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import attrs
import click

from .._errors import UsageError, first_line
from .._model.result import JSON_VERSION
from .._run.environment import required_store
from .._run.history.stored_search import read_log_line
from .._run.settings import duration_s
from .._store import files
from .._store.calls import RecordedCall
from .._store.folders import CALL, LOG, KeyFolder, key_folders
from .._store.imported import ANY_KERNEL, Import, all_imports
from .._store.keys import concealed, spell, to_json
from .._store.pins import is_pin_file
from .._store.records import Record
from .._text import columns, duration, printable
from .._tools.stored import named
from ._options import store_flag

_RANKED = 5


@attrs.frozen
class _Item:
    """One file of the store."""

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
class _Foreign:
    """One imported file."""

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

    def row(self) -> list[str]:
        origin, device, keys = self.content.origin, self.content.device or "unknown", len(self.content.entries)
        return [self.id, self.kernel, origin, device, f"{self.changed:%Y-%m-%d}", str(keys)]

    def explanation(self) -> list[str]:
        rows = [
            ("kernel", self.kernel),
            ("device", self.content.device or "unknown"),
            ("imported from", self.content.origin),
            ("file", str(self.path)),
            ("date", f"{self.changed:%Y-%m-%d %H:%M:%S %Z}"),
        ]
        for key, configs in self.content.entries:
            label = ",".join(map(str, key)) if isinstance(key, tuple) else spell(key)
            rows += [("" if rank else label, str(config)) for rank, config in enumerate(configs)]
        return columns(rows, left=2)

    def data(self) -> dict[str, Any]:
        content = self.content.to_json()
        return {
            "id": self.id,
            **{name: content[name] for name in ("kernel", "device", "origin", "entries")},
            "date": self.changed.isoformat(timespec="seconds"),
            "file": str(self.path),
        }


@click.command()
@click.argument("names", nargs=-1, metavar="[KERNEL | ID]...")
@store_flag
@click.option("--older-than", metavar="TIME", help="Only what is older than this, such as 30d.")
@click.option("--superseded", is_flag=True, help="Only what a later source or toolchain has replaced.")
@click.option("--imported", is_flag=True, help="Only the configs from other tools.")
@click.option("--all", "everything", is_flag=True, help="Lets --prune take every record.")
@click.option("--prune", is_flag=True, help="Delete what is selected.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def show(
    names: tuple[str, ...],
    store: str | None,
    older_than: str | None,
    superseded: bool,
    imported: bool,
    everything: bool,
    prune: bool,
    as_json: bool,
) -> None:
    """List the store's records, or those of some kernels. Given an ID, explain that record."""
    root = required_store(store)
    if prune and not (names or older_than or superseded or imported or everything):
        raise UsageError("say what to prune: a kernel, an ID, --older-than, --superseded, --imported or --all")
    if older_than is not None and not older_than.strip()[-1:].isalpha():
        raise UsageError(f"--older-than needs a unit of time, as in {older_than}d for days")
    if store is not None and not root.exists():
        raise UsageError(f"the store {root} does not exist")
    age = None if older_than is None else timedelta(seconds=min(duration_s("--older-than", older_than), 1e11))
    if prune and is_pin_file(root):
        raise UsageError(f"{root} is a pin file: delete its lines, or export it again with --replace")
    found = sorted((item for key_folder in key_folders(root) for item in _items(key_folder)), key=_order)
    foreign = sorted((_Foreign(*each) for each in all_imports(root)), key=lambda each: (each.kernel, each.changed))
    listed: list[_Item | _Foreign] = [*found, *foreign]
    ids = {each.id for each in named(names, listed)}
    now = datetime.now(timezone.utc)
    ids &= {each.id for each in listed if age is None or now - each.changed > age}
    items = [item for item in (_superseded(found) if superseded else found) if item.id in ids and not imported]
    imports = [each for each in foreign if each.id in ids and not superseded]
    if prune:
        for item in items:
            with item.key_folder.lock():
                item.key_folder.remove(item.name)
        items = [item for item in items if not item.path.exists()]
        imports = [each for each in imports if files.remove(each.path, root)]
    if as_json:
        data = {"records": list(map(_data, items)), "imports": [each.data() for each in imports]}
        click.echo(json.dumps({"version": JSON_VERSION, "store": str(root), **data}, allow_nan=False))
        return
    if names and not prune and not any(each.kernel in names for each in listed):
        parts = [*map(_explanation, items), *(each.explanation() for each in imports)]
        lines = [line for part in parts for line in (*part, "")][:-1]
    else:
        counts = _count(items, "record") + f" and {_count(imports, 'import')}" * bool(imports)
        heading = ["id", "kernel", "imported from", "device", "date", "keys"]
        rows = [heading, *(each.row() for each in imports)]
        lines = [*_listing(items), *[""] * bool(items and imports), *(columns(rows, left=6) if imports else [])]
        lines.append(f"pruned {counts} from {root}" if prune else f"{counts} in {root}")
    click.echo("\n".join(map(printable, lines)))


def _count(items: Sized, noun: str) -> str:
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"


def _items(key_folder: KeyFolder) -> Iterator[_Item]:
    """Files that cannot be read are left out, and so are never pruned."""
    for name, record in key_folder.records().items():
        yield _Item(key_folder, name, record.result.checked or "unchecked", record.finished, record)
    others = {
        name: "unfinished"
        for name in key_folder.names(LOG)
        if files.read_lines(key_folder.path / name, read_log_line)[1]
    }
    for name, state in {**others, **({CALL: "recorded call"} if RecordedCall.of(key_folder) else {})}.items():
        try:
            changed = datetime.fromtimestamp((key_folder.path / name).stat().st_mtime, timezone.utc)
        except OSError:  # Its search has just finished.
            continue
        yield _Item(key_folder, name, state, changed)


def _order(item: _Item) -> tuple[Any, ...]:
    key = item.key_folder.key
    sizes = [value for value in key.call.values() if type(value) is int]
    return key.kernel, key.device, sizes, spell(key.call), item.changed


def _superseded(items: list[_Item]) -> list[_Item]:
    """Records whose function, device and call have a newer one, of another source or toolchain."""

    def group(item: _Item) -> tuple[Any, ...]:
        assert item.record is not None
        key, definition = item.key_folder.key, item.record.definition
        # Closures, lambdas and scripts share their names with others that may well be in use.
        function = key.source if "<" in definition or definition.startswith("__main__") else definition
        return key.kernel, function, key.device, frozenset(map(concealed, key.call.items()))

    records = [item for item in items if item.record]
    newest = {group(item): item for item in sorted(records, key=lambda item: item.changed)}
    return [item for item in records if newest[group(item)].key_folder.key.edition != item.key_folder.key.edition]


def _listing(items: list[_Item]) -> list[str]:
    rows = [["id", "kernel", "source", "key", "device", "date", "check", "time", "winner"]]
    for item in items:
        key, best = item.key_folder.key, item.record and item.record.result.best
        outcome = [duration(best.time_us or 0), str(best.config)] if best else ["", ""]
        rows.append(
            [
                item.id,
                key.kernel,
                key.source[:6],
                spell(key.call),
                key.device + ", interpreter" * ("interpreter" in key.toolchain),
                f"{item.changed:%Y-%m-%d}",
                item.state,
                *outcome,
            ]
        )
    return columns(rows, left=len(rows[0])) if items else []


def _explanation(item: _Item) -> list[str]:
    key = item.key_folder.key
    rows = [
        ("kernel", f"{key.kernel}, source {key.source}"),
        ("key", ", ".join(f"{name}={value}" for name, value in key.call.items()) or "any call"),
        ("device", key.device),
        ("toolchain", key.toolchain),
        ("file", str(item.path)),
        ("date", f"{item.changed:%Y-%m-%d %H:%M:%S %Z}"),
        ("check" if item.record else "state", item.state),
    ]
    if (record := item.record) is not None:
        result = record.result
        counts = ", ".join(f"{n} {status}" for status, n in Counter(t.status for t in result.trials).most_common())
        rows += [
            ("search", f"provider {result.provider}, strategy {result.strategy}, timer {result.best.timer}"),
            (
                "trials",
                f"{counts}, of {result.space_size:,} configs, in {record.spent_s:.1f} s; stopped: {result.stopped}",
            ),
            ("speed-up", f"{result.speedup:.2f}x over {result.baseline.config}"),
            *((f"#{n}", f"{duration(t.time_us or 0)}  {t.config}") for n, t in enumerate(result.ranked[:_RANKED], 1)),
        ]
        failed = {trial.status: trial for trial in reversed(result.trials) if trial.time_us is None}
        rows += [(status, f"such as {t.config}: {first_line(t.error or '')[:200]}") for status, t in failed.items()]
        rows += [("note", note) for note in result.notes]
    return columns(rows, left=2)


def _data(item: _Item) -> dict[str, Any]:
    best = item.record.result.best.to_dict() if item.record else None
    key = item.key_folder.key
    return {
        "id": item.id,
        **{name: getattr(key, name) for name in ("kernel", "source", "device", "toolchain")},
        "key": to_json(key.call),
        "state": item.state,
        "date": item.changed.isoformat(timespec="seconds"),
        "file": str(item.path),
        "best": best,
    }
