"""Exports winners as the files that `helion.Config.load` reads."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path

import attrs

from tunefork import Exporter, Stored, UsageError, kit

from . import votes
from .configs import to_fields

_MAX_LABEL = 120


@attrs.frozen
class HelionConfigs(Exporter):
    """A file for each winner of a Helion kernel, as helion.Config.save writes it."""

    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        winners = kit.winners((each for each in records if each.toolchain.startswith("helion")), keep_ties=True)
        winners = list(filter(_is_sound, winners))
        folder = out or Path()
        if folder.suffix == ".json" and not folder.is_dir():
            if len(winners) > 1:
                raise UsageError(
                    f"a file holds one Helion config, and there are {len(winners)}: give an ID or a folder"
                )
            paths = [folder] * len(winners)
        else:
            paths = [folder / _file_name(each) for each in winners]
        texts = dict(zip(paths, map(_text, winners), strict=True))
        kit.refuse_overwriting(paths, (record.path for record in records if record.path))
        for path, text in texts.items():
            if not replace and path.exists() and not (path.is_file() and path.read_bytes() == text.encode()):
                raise UsageError(kit.printable(f"{path} holds something else: pass --replace to overwrite it"))
        for path, text in texts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            kit.write_file(path, text)
        return paths


def _is_sound(record: Stored) -> bool:
    """Helion runs an exported config with no check, and a record does not say which side Helion's default is on."""
    if not (votes.is_tied(record.result) or votes.is_split(record.result)):
        return True
    cause = "its configs disagree, so tune it with autotune_baseline_fn"
    kit.warn_once(kit.printable(f"the winner {record.id} of {record.kernel} is left out: {cause}"))
    return False


def _text(record: Stored) -> str:
    try:
        return json.dumps(to_fields(record.result.best.config), indent=2) + "\n"
    except TypeError:
        raise UsageError(kit.printable(f"the winner of {record.kernel} has a value that JSON cannot hold")) from None


def _file_name(record: Stored) -> str:
    """The kernel, its tensors' shapes, and the ID, which tells apart keys and devices that those do not."""
    shapes = (
        value for name, value in record.key.items() if name.endswith(".shape") and isinstance(value, tuple | list)
    )
    label = "-".join([record.kernel, *("x".join(map(str, shape)) for shape in shapes)])
    return re.sub(r"[^\w-]", "_", f"{label[:_MAX_LABEL]}-{record.id}") + ".json"
