"""Reads Helion's configs: as `Config.save` writes them, in its cache, and in the collections that vLLM ships."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from tunefork import Config

from .. import reading
from ..found import Found, Key

SUFFIX = ".best_config"
_PLATFORM = re.compile(r"(nvidia|amd|intel)_\w+\.json(\.gz)?")
_SIZE = re.compile(r"([A-Za-z]\w{0,60}?)_(-?[0-9]{1,18})(?:_|$)")


def claims(path: Path, data: Any) -> bool:
    if isinstance(data, dict) and isinstance(data.get("config"), str):
        return "block_sizes" in data["config"] or path.suffix == SUFFIX
    if not isinstance(data, dict | list):
        return False
    members = data.values() if isinstance(data, dict) else data
    inner = [each.get("config", each) for each in members if isinstance(each, dict)]
    return any(isinstance(each, dict) and "block_sizes" in each for each in (data, *inner))


def read(path: Path, data: Any) -> Found:
    configs: list[tuple[Key, Config]]
    if isinstance(data, list):
        entries = [reading.mapping(each, "an entry") for each in data]
        configs = [(_key(each.get("key")), _config(each.get("config"))) for each in entries]
    elif isinstance(text := reading.mapping(data, "the file").get("config"), str):
        with reading.blaming("its config"):
            config = _config(reading.parse_json(text))
        return Found(device=_hardware(data.get("key")), configs=[({}, config)])
    elif data and all(isinstance(each, dict) for each in data.values()):
        configs = [(_key(label), _config(each)) for label, each in data.items()]
    else:
        return Found(configs=[({}, _config(data))])
    if not _PLATFORM.fullmatch(path.name):
        return Found(configs=configs)
    return Found(kernel=path.absolute().parent.name or None, device=path.name.partition(".")[0], configs=configs)


def _config(data: Any) -> Config:
    """Settings that are objects themselves can be no tunable's value."""
    fields = reading.mapping(data, "a config")
    return reading.config({name: value for name, value in fields.items() if not isinstance(value, dict)}, "a config")


def _key(key: Any) -> dict[str, Any]:
    """An object, or a label such as hidden_size_2048_num_tokens_1."""
    if isinstance(key, dict):
        return {name: reading.frozen(value, name) for name, value in key.items()}
    return {name: int(size) for name, size in _SIZE.findall((reading.optional_text(key, "a key") or "")[:500])}


def _hardware(key: Any) -> str | None:
    fields = key.get("fields") if isinstance(key, dict) else None
    return reading.optional_text(fields.get("hardware"), "hardware") if isinstance(fields, dict) else None
