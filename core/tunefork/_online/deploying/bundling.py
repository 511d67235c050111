"""Connects a process to bundles: to the one that it runs from, and to the one that `tunefork bundle` is making.

That command names a folder in the session. Each process leaves there the keys that it met and the binaries that it
loaded, and `gather` reads them once the program has ended.
"""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from ..._boot._tunefork_imports import after_import
from ..._model.adapter_jobs import Binaries, BundledEntry
from ..._model.problem import Adapter
from ..._plugins import defaults
from ..._plugins.registry import installed
from ..._run.environment import fails_on_miss, read_bundle, session
from ..._run.plan import Plan
from ..._store import files
from ..._store.bundles import Contents, open_bundle
from ..._store.folders import key_folder_at, rules_in
from ..._store.keys import Key
from ..._store.pins import spell_pins
from ..._store.rules.rule import Rule
from ..._system.files import replace_file
from ..._system.workers import in_worker
from ..._text import short_hash


@attrs.define
class BundleConnection:
    """What `Adapter.serve_binaries` and `collect_binaries` were given. An adapter keeps one for the process."""

    served: Binaries | None = None
    strict: bool = False
    keep: Callable[[str, BundledEntry], None] | None = None


def connect_bundle() -> None:
    """Have the adapters of the imported libraries load from the bundle that was named. It may be called again."""
    bundle, folder = read_bundle(), _folder()
    if bundle is not None or folder is not None:
        for name, adapter in installed(Adapter).items():
            if adapter.host in sys.modules:
                # A worker compiles the configs that a winner is compared with.
                _connect(name, bundle, fails_on_miss() and not in_worker(), folder)


def connect_if_named() -> None:
    """At the import of tunefork: have `TUNEFORK_BUNDLE` serve even kernels that run before any is decorated."""
    # If a plugin or the kit is importing tunefork, the registry could not load that one yet.
    if os.environ.get("TUNEFORK_BUNDLE", "").strip() and not any(name.startswith("tunefork_") for name in sys.modules):
        after_import(defaults.KERNEL_LIBRARY, connect_bundle)


@functools.cache
def _connect(name: str, bundle: Path | None, strict: bool, folder: Path | None) -> None:
    adapter = installed(Adapter)[name]
    if bundle is not None:
        adapter.serve_binaries(open_bundle(bundle).binaries(name), strict)
    if folder is not None:
        adapter.collect_binaries(functools.partial(_keep, folder / "binaries" / name))


def is_collecting() -> bool:
    return "collect" in session()


def spare_store() -> Path | None:
    """While a bundle is made: the store for functions that have none, whose winners it needs too."""
    return Path(session()["collect"], "store") if is_collecting() else None


def note_key(plan: Plan) -> None:
    """While a bundle is made: have it hold the winners of this plan's key, and its function's rules."""
    if (folder := _folder()) is not None and plan.stored_search is not None:
        root, key = str(plan.stored_search.key_folder.root), plan.stored_search.key_folder.key
        if not (path := folder / "keys" / f"{key.id}-{short_hash(root)}.json").exists():
            files.put(path, json.dumps({"store": root, "key": key.to_json()}))


def gather(folder: Path, settings: Mapping[str, Any]) -> Contents:
    """What the processes of a program have left in the folder."""
    records = {}
    rules: list[Rule] = []
    for path in folder.glob("keys/*.json"):
        noted = json.loads(path.read_text())
        root, key = Path(noted["store"]), Key.from_json(noted["key"])
        for name, record in key_folder_at(root, key).records().items():
            records[record.key.id, name] = (name, record)
        rules += (rule for rule in rules_in(root, key.kernel) if rule.is_for(key))
    entries = {}
    for path in folder.glob("binaries/*/*.json"):
        kept = json.loads(path.read_text())
        contents = {name: (path.with_suffix("") / name).read_bytes() for name in kept["files"]}
        entries[path.parent.name, path.stem] = BundledEntry(kept["about"], contents)
    return Contents(settings=settings, pins=spell_pins(records.values(), rules, all_sizes=True), entries=entries)


def _folder() -> Path | None:
    """Where this process is to leave what it uses. What only a worker loads is no part of the program."""
    return Path(session()["collect"]) if is_collecting() and not in_worker() else None


def _keep(folder: Path, name: str, entry: BundledEntry) -> None:
    """The list of an entry's files is written last, so that one which a kill has cut short does not count."""
    if not (listing := folder / f"{name}.json").exists():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file, content in entry.files.items():
            replace_file(folder / name / file, content)
        files.put(listing, json.dumps({"about": dict(entry.about), "files": list(entry.files)}))
