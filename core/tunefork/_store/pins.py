"""The pin file: a store's winners, one to a line. It reads as a store that cannot be written.

So do the winners in a bundle, whose code is then left alone.
"""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import attrs

from .._errors import UsageError
from .._model.result import FAULTY
from . import files
from .bundles import Bundle, is_bundle, open_bundle
from .keys import OF_EDITION, Key, to_json
from .records import Record
from .rules.rule import Rule, newest_of_each

Pins = Mapping[str, Mapping[str, Mapping[str, Record]]]
"""Records by edition, by the key's ID, and by the name that their file has in a folder."""

_SEARCH = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}")
_OF_DEVICE = ("kind", "name", "vendor", "arch")
_OF_RESULT = ("checked", "tied", "hooked", "dtype", "target", "objective", "budget_s", "max_trials")


class DamagedPins(UsageError):
    """The store is a pin file that cannot be read."""


@attrs.frozen(slots=False)
class PinFile:
    """All that a pin file holds."""

    records: Sequence[tuple[str, Record]] = ()
    """Each with the name that its file would have in a folder."""
    rules: Sequence[Rule] = ()

    @functools.cached_property
    def pins(self) -> Pins:
        pins: dict[str, dict[str, dict[str, Record]]] = {}
        for name, record in self.records:
            pins.setdefault(record.key.edition, {}).setdefault(record.key.id, {})[name] = record
        return pins

    @classmethod
    def from_json(cls, data: Any) -> PinFile:
        if not isinstance(data.get("pins"), list):
            raise ValueError("it has no pins")
        lines = ((group, line) for group in data["pins"] for line in group["winners"])
        records = [(_file_name(line["search"]), _record(group, line)) for group, line in lines]
        return cls(records, list(map(Rule.from_json, data.get("rules", ()))))


def is_pin_file(root: Path) -> bool:
    """Whether the store at `root` is a pin file. A missing `.json` file counts, so that it never becomes a folder."""
    return os.path.isfile(root) or (root.suffix == ".json" and not os.path.isdir(root))


def read_pins(path: Path) -> PinFile:
    """A pin file's contents. It is parsed again only when it changes.

    Raises `DamagedPins`, as a program that is pinned must not go on with guesses.
    """
    return _read(path, files.stamp(path))


@functools.cache
def bundled_pins(path: Path) -> PinFile:
    """The winners and rules of the bundle that this process uses, as they were when it was first opened."""
    return _in_bundle(open_bundle(path))


def _in_bundle(bundle: Bundle) -> PinFile:
    text = bundle.pins()
    try:
        return files.parse_strictly(text, PinFile.from_json)
    except ValueError as error:
        raise DamagedPins(f"the winners in the bundle {bundle.path} cannot be used: {error}") from None


@functools.lru_cache(maxsize=4)
def _read(path: Path, stamp: object) -> PinFile:
    if not os.path.lexists(path):
        return PinFile()
    if is_bundle(path):
        return _in_bundle(Bundle(path))
    try:
        return files.read_strictly(path, PinFile.from_json)
    except ValueError as error:
        raise DamagedPins(f"the pin file {path} cannot be used: {error}. Mend it, or export it again") from None


def _file_name(search: str) -> str:
    if not _SEARCH.fullmatch(search):
        raise ValueError(f"{search[:40]!r} names no search")
    return f"{search}.json"


def _record(group: Any, line: Any) -> Record:
    """The record that one line stands for. Its trials are the winner, and the configs that were found faulty."""
    winner = {name: line.get(name) for name in ("time_us", "timer", "metrics")}
    faulty = [{"config": config, "status": status} for status in FAULTY for config in line.get(status, ())]
    result = {
        **{name: line.get(name) for name in _OF_RESULT},
        "name": group["kernel"],
        "device": group["hardware"],
        "shape": {name: value for name, value in line["key"].items() if type(value) is int},
        "space_size": line["space_size"],
        "notes": ["it comes from a pin file, which keeps only the winner"],
    }
    return Record.from_json(
        {
            "key": {**{name: group[name] for name in OF_EDITION}, "call": line["key"], "id": line.get("key_id")},
            "definition": group["definition"],
            "finished": line["finished"],
            "spent_s": 0,
            "timeout_s": 0,
            "converged": not line.get("partial"),
            "depends": line.get("depends", "" if "confirmed" in line else None),
            "confirmed": line.get("confirmed"),
            "result": result,
            "trials": [{**winner, "config": line["config"], "status": "ok", "final_rank": 1}, *faulty],
            "refuted": [{"config": config, "status": "wrong"} for config in line.get("refuted", ())],
        }
    )


def spell_pins(records: Iterable[tuple[str, Record]], rules: Iterable[Rule] = (), *, all_sizes: bool = False) -> str:
    """The text of a pin file for records with their file names, and rules. The same ones always give the same text.

    Without `all_sizes`, a winner counts as confirmed only for the tuned call, so that use leaves its line alone.
    """
    groups = []
    for _, members in groupby(sorted(records, key=_order), key=lambda item: item[1].key.edition):
        listed = list(members)
        first = listed[0][1]
        head = {
            **{name: getattr(first.key, name) for name in OF_EDITION},
            "definition": first.definition,
            "hardware": {name: getattr(first.result.device, name) for name in _OF_DEVICE},
        }
        groups.append(_with_lines(head, "winners", _lines(listed, all_sizes)))
    text = f'{{"version": {files.VERSION}, "pins": [\n' + ",\n".join(groups) + "\n]"
    if spelt := [_spell_rule(rule) for rule in sorted(newest_of_each(rules), key=lambda rule: (rule.kernel, rule.id))]:
        text += ', "rules": [\n' + ",\n".join(spelt) + "\n]"
    return text + "}\n"


def _spell_rule(rule: Rule) -> str:
    head = rule.to_json()
    entries = head.pop("entries")
    return _with_lines(head, "entries", entries)


def _with_lines(head: Mapping[str, Any], name: str, items: Iterable[Any]) -> str:
    """A JSON object whose last field is a list, with each item on a line of its own."""
    lines = ",\n".join(f"  {json.dumps(item, allow_nan=False)}" for item in items)
    return f'{json.dumps(head).removesuffix("}")}, "{name}": [\n{lines}\n]}}'


def _order(item: tuple[str, Record]) -> tuple[Any, ...]:
    """The sort key of a pin: by edition, then by the call's sizes."""
    key: Key = item[1].key
    sizes = [value for value in key.call.values() if type(value) is int]
    return *(getattr(key, name) for name in OF_EDITION), sizes, json.dumps(to_json(key.call)), item[0]


def _lines(records: list[tuple[str, Record]], all_sizes: bool) -> Iterator[dict[str, Any]]:
    """The lines for the records of one edition. Optional fields that are empty or false are left out."""
    winners = {record.result.best.config for _, record in records}
    for name, record in records:
        result, best = record.result, record.result.best
        # A config that wins elsewhere could be guessed for a shape near this one, so its faults here are kept.
        of_winners = [trial for trial in result.trials if trial.config in winners]
        faulty = {}
        for status in FAULTY:
            faulty[status] = [to_json(trial.config) for trial in of_winners if trial.status == status]
        optional = {
            "key_id": record.key.id if record.key.has_digests else None,
            "timer": best.timer,
            **{field: getattr(result, field) for field in _OF_RESULT},
            "metrics": {result.objective: best.metrics[result.objective]} if result.objective else None,
            **faulty,
            "refuted": [to_json(trial.config) for trial in record.refuted],
            "depends": record.depends,
            "confirmed": record.confirmed if all_sizes else record.confirmed[:2],
            "partial": not record.converged and len(result.trials) < result.space_size,
        }
        yield {
            "key": to_json(record.key.call),
            "config": to_json(best.config),
            "time_us": float(f"{best.time_us:.5g}"),
            **{field: value for field, value in optional.items() if value},
            "space_size": result.space_size,
            "finished": record.finished.isoformat(timespec="microseconds"),
            "search": name.removesuffix(".json"),
        }
