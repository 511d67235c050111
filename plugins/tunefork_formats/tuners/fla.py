"""Reads and writes the config files of flash-linear-attention (fla), which it loads from FLA_CONFIG_DIR."""

from __future__ import annotations

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import Exporter, Stored, UsageError
from tunefork.kit import printable, winners

from .. import reading
from ..found import Found, Key
from ..writing import is_plain, save_merged, sparing, triton_version, warn
from .triton_configs import read_config, read_key, split

# Those of `triton.Config`. fla needs all three spelt out.
_DEFAULTS = {"num_warps": 4, "num_stages": 3, "num_ctas": 1}


def claims(path: Path, data: Any) -> bool:
    return isinstance(data, dict) and ("autotune_entries" in data or "default_config" in data)


def read(path: Path, data: Any) -> Found:
    entries = reading.mapping(reading.mapping(data, "the file").get("autotune_entries") or {}, "autotune_entries")
    listed = [reading.mapping(each, "an entry") for each in entries.values()]
    keys: list[Key] = [read_key(each.get("autotune_key")) for each in listed]
    configs = [(key, read_config(each.get("config"))) for key, each in zip(keys, listed, strict=True)]
    if not configs and data.get("default_config") is not None:
        configs = [({}, read_config(data["default_config"]))]
    kernel = reading.optional_text(data.get("kernel_name"), "kernel_name") or path.name.partition(".")[0]
    return Found(kernel=kernel or None, configs=configs)


@attrs.frozen
class Fla(Exporter):
    """A file for each kernel that was tuned under `autotune` or `tunefork run`."""

    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        fit = winners(filter(_fits, records))
        if len(devices := sorted({record.device for record in fit})) > 1:
            raise UsageError(printable(f"fla's files are for one GPU: give --device, from {', '.join(devices)}"))
        return save_merged(lambda: self._merged(fit, out or Path(), replace), records)

    def _merged(self, records: Sequence[Stored], folder: Path, replace: bool) -> dict[Path, str]:
        """The text of each kernel's file, once the winners are added to it."""
        files: dict[Path, dict[str, Any]] = {}
        for record in records:
            path = folder / f"{record.kernel}.json"
            if path not in files:
                files[path] = {} if replace else _earlier(path)
            key = [f"torch.{value}" if name.endswith(".dtype") else value for name, value in record.key.items()]
            label = hashlib.md5(json.dumps(key, separators=(",", ":")).encode(), usedforsecurity=False).hexdigest()
            kwargs, options = split(record.result.best.config)
            entry = {"autotune_key": key, "config": {"kwargs": kwargs, **_DEFAULTS, **options}}
            entries = {**(files[path].get("autotune_entries") or {}), label: entry}
            files[path].update(kernel_name=record.kernel, triton_version=triton_version(record))
            files[path]["autotune_entries"] = entries
        return {path: _spell(content) for path, content in files.items()}


def _fits(record: Stored) -> bool:
    config = record.result.best.config
    if triton_version(record) is None or "dtype" in record.key or any(name.endswith(".shape") for name in record.key):
        reason = "it is no Triton kernel that was tuned under autotune, by a key of plain values"
    elif record.result.hooked:
        reason = "its configs need their pre_hook"
    elif not all(map(is_plain, record.key.values())):
        reason = "its key has a value that JSON cannot hold"
    elif not all(is_plain(value) and type(value) is not tuple for value in config.values()):
        reason = "its winner has a value that JSON cannot hold"
    elif not record.kernel.isidentifier() or len(record.kernel.encode()) > 200:
        reason = "its name cannot be a file's"
    else:
        return True
    warn(f"{record.kernel} is left out of fla's files: {reason}")
    return False


def _earlier(path: Path) -> dict[str, Any]:
    if not os.path.lexists(path):
        return {}
    with sparing():
        data = reading.read_json(path)
        with reading.blaming(path):
            if not claims(path, data):
                raise ValueError("it is not one of fla's config files")
            read(path, data)
    return dict(data)


def _spell(content: dict[str, Any]) -> str:
    """fla uses `default_config` for any other key: an earlier one stays, and else it is the most frequent winner."""
    counts = Counter(json.dumps(entry["config"]) for entry in content["autotune_entries"].values())
    default = content.get("default_config") or json.loads(counts.most_common(1)[0][0])
    return json.dumps({**content, "default_config": default}, indent=2) + "\n"
