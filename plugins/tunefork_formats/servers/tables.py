"""Reads and spells a server's table, whose sizes and GPU are in the name of its file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tunefork import Config

from .. import reading
from ..found import Found, Key
from .demands import OPTIONS, TILES

DOWN = "_down"
"""Ends the name of the table for the second product of a fused-MoE layer."""

Table = dict[int, Mapping[str, Any]]
"""Rows by token count."""


def read_table(data: Any) -> Table:
    """A row that is null sends the server to another kernel, and is left out."""
    table: Table = {}
    for tokens, row in reading.mapping(data, "the file").items():
        if tokens != "triton_version" and row is not None:
            table[reading.whole(tokens, "a token count")] = _read_row(row, f"the config for {tokens[:30]} tokens")
    return table


def _read_row(row: Any, what: str) -> dict[str, Any]:
    if not reading.mapping(row, what):
        raise ValueError(f"{what} is empty")
    values: dict[str, Any] = {}
    for name, value in row.items():
        if name in TILES + OPTIONS:
            values[name] = reading.whole(value, name)
        elif isinstance(value, dict):
            values[name] = _read_row(value, what)
        else:
            values[name] = reading.frozen(value, name)
    return values


def spell(table: Table) -> str:
    """In rising order: of two token counts that are equally near, the servers take the first."""
    return json.dumps({str(tokens): dict(table[tokens]) for tokens in sorted(table)}, indent=4) + "\n"


def nearest_row(table: Table, tokens: int) -> Mapping[str, Any]:
    """The row that a server uses for so many tokens."""
    return table[min(sorted(table), key=lambda each: abs(each - tokens))]


def claims(path: Path, data: Any) -> bool:
    if not isinstance(data, dict):
        return False
    rows = {tokens: row for tokens, row in data.items() if isinstance(row, dict)}
    is_named_so = re.search(r",device(_name)?=", path.name) and any(tokens.isdigit() for tokens in rows)
    return bool(is_named_so) or any("BLOCK_SIZE_M" in row for row in rows.values())


def read(path: Path, data: Any) -> Found:
    """The file names no kernel, and a user's own may stand in for the server's."""
    name = re.sub(r"(?i)\.json(\.gz)?$", "", path.name)
    parts = dict(re.findall(r"(\w+)=(\[[^]]*\]|[^,]*)", name.removesuffix(DOWN)))
    device = parts.pop("device_name", None) or parts.pop("device", None)
    key: dict[str, Any] = {
        part: int(text) if re.fullmatch("[0-9]{1,18}", text) else text for part, text in parts.items()
    }
    if name.endswith(DOWN):
        key["down"] = True
    table = read_table(data)
    configs = [each for tokens in sorted(table) for each in _configs_in(table[tokens], {**key, "M": tokens})]
    return Found(device=device or None, configs=configs)


def _configs_in(row: Mapping[str, Any], key: Mapping[str, Any]) -> Iterator[tuple[Key, Config]]:
    """Most rows are one config. Some have one for each product, and some only a switch, which is no config."""
    own = {name: value for name, value in row.items() if not isinstance(value, dict)}
    if any(type(value) is not bool for value in own.values()):
        yield key, Config(own)
    for name, value in row.items():
        if isinstance(value, dict):
            yield from _configs_in(value, {**key, "part": name})
