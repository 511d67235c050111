"""Tells the formats apart, and finds the files in a folder."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, Protocol

from tunefork import UsageError
from tunefork.kit import printable

from . import reading
from .found import Found
from .own import csv, pin
from .servers import sglang, tables
from .tuners import fla, helion, kernel_tuner, t4, triton_cache
from .writing import warn


class _JsonFormat(Protocol):
    """What the module of a JSON format defines so that `tunefork import` can read it."""

    def claims(self, path: Path, data: Any) -> bool:
        """Whether the parsed file bears this format's marks."""

    def read(self, path: Path, data: Any) -> Found:
        """The file's configs. Raises `ValueError` for what is wrong with it."""


# The most telling marks first.
_JSON: dict[str, _JsonFormat] = {
    "kernel-tuner": kernel_tuner,
    "triton": triton_cache,
    "t4": t4,
    "fla": fla,
    "helion": helion,
    "sglang": sglang,
    "vllm": tables,
}
FORMATS = ("store", "pin", *_JSON, "csv")
_ENDINGS = (".json", ".csv", ".tsv", helion.SUFFIX)
_MAX_WALKED = 1_000_000


class UnknownFormat(UsageError):
    """No format claims the file. In a folder, such a file is passed over without a warning."""


def read_file(path: Path, forced: str | None = None) -> tuple[str, Found | None]:
    """The file's format and content. A pin file's content is left to the core."""
    if forced == "pin":
        return forced, None
    name = path.name.lower().removesuffix(".gz")
    if forced == "csv" or (forced is None and name.endswith((".csv", ".tsv"))):
        return "csv", csv.read(path)
    if forced is None and name.endswith(".py"):
        raise UnknownFormat(printable(f"{path} is code, which is never imported: to move winners, export a pin file"))
    text = reading.read_text(path)
    if forced is None and not name.endswith(".json") and not text.lstrip().startswith(("{", "[")):
        return "csv", csv.read(path)
    with reading.blaming(path):
        try:
            data = reading.parse_json(text)
        except json.JSONDecodeError:
            data = kernel_tuner.mended(text)
            if not kernel_tuner.claims(path, data):
                raise
            warn(f"{path} is from a run that was interrupted, and is read up to its last whole entry")
        if forced is None and pin.claims(path, data):
            return "pin", None
        if kind := forced or next((kind for kind, reader in _JSON.items() if reader.claims(path, data)), None):
            return kind, _JSON[kind].read(path, data)
    raise UnknownFormat(
        printable(f"{path} has none of the formats {', '.join(FORMATS[1:])}: --format says what it lacks")
    )


def is_store(folder: Path) -> bool:
    return any(folder.glob("*/*/*/key.json")) or any(folder.glob("*/imported/*.json"))


def files_in(folder: Path) -> list[Path]:
    """Triton's and Helion's caches hold much other JSON, so only their own files count there."""
    found: list[Path] = []
    walked = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if name.lower().removesuffix(".gz").endswith(_ENDINGS)]
        walked += len(names) + len(folders)
        if walked > _MAX_WALKED:
            raise UsageError(printable(f"{folder} has more than the limit of {_MAX_WALKED:,} files"))
    return sorted([path for path in found if path.name.endswith((triton_cache.SUFFIX, helion.SUFFIX))] or found)
