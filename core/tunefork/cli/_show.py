"""`tunefork show`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any

import attrs
import click

from .._errors import UsageError, first_line
from .._preferences import read_store
from .._settings import duration_s
from .._stored import named
from .._text import columns, duration, printable
from ..store import _files
from ..store._calls import NotedCall
from ..store._keys import spell
from ..store._memory import read_log_line
from ..store._records import Record
from ..store._shelves import CALL, LOG, Shelf, shelves
from ._options import store_flag

_RANKED = 5


@attrs.frozen
class _Item:
    """One file of the store."""

    shelf: Shelf
    name: str
    state: str
    changed: datetime
    record: Record | None = None

    @property
    def id(self) -> str:
        return self.shelf.id_of(self.name)

    @property
    def kernel(self) -> str:
        return self.shelf.key.kernel


@click.command()
@click.argument("names", nargs=-1, metavar="[KERNEL | ID]...")
@store_flag
@click.option("--older-than", metavar="TIME", help="Only what is older than this, such as 30d.")
@click.option("--superseded", is_flag=True, help="Only what a later source or toolchain has replaced.")
@click.option("--all", "everything", is_flag=True, help="Lets --prune take every record.")
@click.option("--prune", is_flag=True, help="Delete what is selected.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def show(
    names: tuple[str, ...],
    store: str | None,
    older_than: str | None,
    superseded: bool,
    everything: bool,
    prune: bool,
    as_json: bool,
) -> None:
    """List the store's records, or those of some kernels. Given an ID, explain that record."""
    if (root := read_store(store)) is None:
        raise UsageError("the store is off: give --store DIR")
    if prune and not (names or older_than or superseded or everything):
        raise UsageError("say what to prune: a kernel, an ID, --older-than, --superseded or --all")
    if older_than is not None and not older_than.strip()[-1:].isalpha():
        raise UsageError(f"--older-than needs a unit of time, as in {older_than}d for days")
    if store is not None and not root.is_dir():
        raise UsageError(f"the store {root} does not exist")
    age = None if older_than is None else timedelta(seconds=min(duration_s("--older-than", older_than), 1e11))
    found = sorted((item for shelf in shelves(root) for item in _items(shelf)), key=_order)
    items = _superseded(found) if superseded else found
    if names:
        ids = {item.id for item in named(names, found)}
        items = [item for item in items if item.id in ids]
    if age is not None:
        items = [item for item in items if datetime.now(timezone.utc) - item.changed > age]
    if prune:
        for item in items:
            with item.shelf.lock():
                item.shelf.remove(item.name)
        items = [item for item in items if not (item.shelf.folder / item.name).exists()]
    if as_json:
        click.echo(json.dumps({"version": 1, "store": str(root), "records": list(map(_data, items))}, allow_nan=False))
        return
    if names and not prune and not any(item.shelf.key.kernel in names for item in found):
        lines = [line for item in items for line in (*_explanation(item), "")][:-1]
    else:
        count = f"{len(items)} record{'s' * (len(items) != 1)}"
        lines = [*_listing(items), f"pruned {count} from {root}" if prune else f"{count} in {root}"]
    click.echo("\n".join(map(printable, lines)))


def _items(shelf: Shelf) -> Iterator[_Item]:
    """Files that cannot be read are left out, and so are never pruned."""
    for name, record in shelf.records().items():
        yield _Item(shelf, name, record.result.checked or "unchecked", record.finished, record)
    others = {
        name: "unfinished" for name in shelf.files(LOG) if _files.read_lines(shelf.folder / name, read_log_line)[1]
    }
    for name, state in {**others, **({CALL: "recorded call"} if NotedCall.of(shelf) else {})}.items():
        try:
            changed = datetime.fromtimestamp((shelf.folder / name).stat().st_mtime, timezone.utc)
        except OSError:  # Its search has just finished.
            continue
        yield _Item(shelf, name, state, changed)


def _order(item: _Item) -> tuple[Any, ...]:
    key = item.shelf.key
    sizes = [value for value in key.call.values() if type(value) is int]
    return key.kernel, key.device, sizes, spell(key.call), item.changed


def _superseded(items: list[_Item]) -> list[_Item]:
    """Records whose function, device and call have a newer one, of another source or toolchain."""

    def group(item: _Item) -> tuple[Any, ...]:
        assert item.record is not None
        key, definition = item.shelf.key, item.record.definition
        # Closures, lambdas and scripts share their names with others that may well be in use.
        function = key.source if "<" in definition or definition.startswith("__main__") else definition
        return key.kernel, function, key.device, frozenset(key.call.items())

    records = [item for item in items if item.record]
    newest = {group(item): item for item in sorted(records, key=lambda item: item.changed)}
    return [item for item in records if newest[group(item)].shelf.key.edition != item.shelf.key.edition]


def _listing(items: list[_Item]) -> list[str]:
    rows = [["id", "kernel", "source", "key", "device", "date", "check", "time", "winner"]]
    for item in items:
        key, best = item.shelf.key, item.record and item.record.result.best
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
    key = item.shelf.key
    rows = [
        ("kernel", f"{key.kernel}, source {key.source}"),
        ("key", ", ".join(f"{name}={value}" for name, value in key.call.items()) or "any call"),
        ("device", key.device),
        ("toolchain", key.toolchain),
        ("file", str(item.shelf.folder / item.name)),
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
    file = str(item.shelf.folder / item.name)
    when = item.changed.isoformat(timespec="seconds")
    return {"id": item.id, **item.shelf.key.to_json(), "state": item.state, "date": when, "file": file, "best": best}
