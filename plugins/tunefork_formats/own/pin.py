"""Exports tunefork's own pin file, whose format the core knows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from tunefork import Exporter, Stored, write_pins


def claims(path: Path, data: Any) -> bool:
    return isinstance(data, dict) and "pins" in data


@attrs.frozen
class Pin(Exporter):
    """The winners in one small file, which serves as a store."""

    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        path = out or Path()
        if path.is_dir():
            path /= "pins.json"
        write_pins(path, records, replace=replace)
        return [path]
