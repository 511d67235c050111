"""Configs that other tools found. They are kept apart from the records, as nothing about them was measured here."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import attrs

from .._model.config import Config
from .._text import short_hash
from . import files
from .folders import folder_name
from .keys import to_json, values_from_json

_FOLDER = "imported"
# No kernel's folder has a hyphen.
ANY_KERNEL = "any-kernel"
_FILE = re.compile(r"[0-9a-f]{16}\.json")

ForeignKey = Mapping[str, Any] | tuple[Any, ...]
"""Named values, or where a format drops the names, the values in the order of the call's key."""


@attrs.frozen(kw_only=True, eq=False, slots=False)
class Import:
    """The configs that one file of another tool gave, by key.

    `import_configs` makes it, and it stays in the store as one file. Searches of its kernel try its configs early.
    """

    kernel: str | None
    device: str | None
    origin: str
    added: datetime
    entries: tuple[tuple[ForeignKey, tuple[Config, ...]], ...]
    """Each key's configs, best first."""

    @functools.cached_property
    def id(self) -> str:
        """A hash of the contents without their origin and time, so that the same configs are stored only once."""
        return short_hash(json.dumps({**self.to_json(), "origin": None, "added": None}))

    def path(self, root: Path) -> Path:
        return _folder(root, self.kernel) / f"{self.id}.json"

    def to_json(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel,
            "device": self.device,
            "origin": self.origin,
            "added": self.added.isoformat(timespec="microseconds"),
            "entries": [{"key": to_json(key), "configs": to_json(configs)} for key, configs in self.entries],
        }

    @classmethod
    def from_json(cls, data: Any) -> Import:
        entries = tuple(map(_entry, data["entries"]))
        added = datetime.fromisoformat(data["added"])
        if added.tzinfo is None:
            raise ValueError("its time has no zone")
        if not entries or not all(configs for _, configs in entries):
            raise ValueError("it lacks configs")
        kernel, device = (None if data[name] is None else str(data[name]) for name in ("kernel", "device"))
        return cls(kernel=kernel, device=device, origin=str(data["origin"]), added=added, entries=entries)


def _entry(data: Any) -> tuple[ForeignKey, tuple[Config, ...]]:
    return _key(data["key"]), tuple(Config(values_from_json(config)) for config in data["configs"])


def _key(data: Any) -> ForeignKey:
    if not isinstance(data, list):
        return values_from_json(data)
    by_position = values_from_json(dict(enumerate(data)))
    return tuple(by_position.values())


def _folder(root: Path, kernel: str | None) -> Path:
    return root / (ANY_KERNEL if kernel is None else folder_name(kernel)) / _FOLDER


def all_imports(root: Path) -> Iterator[tuple[Path, Import]]:
    """Every import in the store, with its file."""
    for name in files.names_in(root):
        yield from _imports_in(root / name / _FOLDER)


def imports_of(root: Path, kernel: str | None) -> list[Import]:
    """The imports that name `kernel`. For None, the imports that name no kernel."""
    return [each for _, each in _imports_in(_folder(root, kernel)) if each.kernel == kernel]


def _imports_in(folder: Path) -> Iterator[tuple[Path, Import]]:
    for name in filter(_FILE.fullmatch, files.names_in(folder)):
        path = folder / name
        if (found := _read(path, files.stamp(path))) is not None:
            yield path, found


@functools.lru_cache(maxsize=2048)
def _read(path: Path, stamp: object) -> Import | None:
    """The import in a file. `stamp` is only part of the cache's key, so that a changed file is read again."""
    return files.read(path, Import.from_json)
