"""Which records stand for the same call across upgrades, and the comparison of two stores."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from ..._errors import first_line
from ..._model.result import FAULTY
from ..._model.stored import Stored
from ..._store.calls import RecordedCall
from ..._store.folders import key_folders
from ..._store.keys import Key, concealed, to_json
from ..._store.records import Record
from ..._system.scripts import is_script
from ..stored import in_store, named, stored
from .rule import Outcome, Verdict, limit_us

Subject = tuple[str, ...]


@attrs.frozen(kw_only=True)
class Entry(Stored):
    """A record with all that is known of how to run it again. `read_entries` makes them, for one recheck."""

    method: str
    """A digest of the search's settings."""
    recorded_call: RecordedCall | None

    @property
    def subject(self) -> Subject:
        """What was tuned, whatever the versions."""
        return self.kernel, self.origin, self.device, _call(self.key), self.result.objective or ""


def read_entries(root: Path) -> list[Entry]:
    """The store's records, oldest first, each with the recorded call that can repeat it."""
    found = list(key_folders(root))
    by_key: dict[str, RecordedCall] = {}
    by_call: dict[tuple[str, str], list[RecordedCall]] = {}
    for key_folder in found:
        if call := RecordedCall.of(key_folder):
            key = key_folder.key
            by_key[key.id] = call
            by_call.setdefault((key.kernel, _call(key.call)), []).append(call)

    def call_for(record: Record) -> RecordedCall | None:
        """A call recorded before an upgrade, or on another device, serves the records that `prepare` made from it."""
        key, module = record.key, record.definition.partition(":")[0]
        if key.id in by_key:
            return by_key[key.id]
        alike = by_call.get((key.kernel, _call(key.call)), [])
        of_module = [call for call in alike if call.module == module]
        of_scripts = [call for call in alike if is_script(call.module)]
        return next(iter(of_module or of_scripts), None)

    def entry(each: Stored) -> Entry:
        name, record = in_store(each).file_name, in_store(each).record
        known = {field.alias or field.name: getattr(each, field.name) for field in attrs.fields(Stored)}
        return Entry(**known, method=name.partition("-")[0], recorded_call=call_for(record))

    return [entry(each) for each in stored(store=root)] if found else []


def by_subject(entries: Sequence[Entry], names: Sequence[str] = ()) -> dict[Subject, list[Entry]]:
    """The entries that `names` select, grouped by what was tuned."""
    groups: dict[Subject, list[Entry]] = {}
    for entry in named(names, list(entries)):
        groups.setdefault(entry.subject, []).append(entry)
    return groups


def current(entries: Sequence[Entry], key: Key | None) -> list[Entry]:
    """The entries of one subject that are of the edition closest to `key`: the newest for each set of settings."""

    def likeness(entry: Entry) -> tuple[bool, bool]:
        return key is not None and entry.source == key.source, key is not None and entry.toolchain == key.toolchain

    closest = max(reversed(entries), key=likeness)
    edition = (entry for entry in entries if (entry.source, entry.toolchain) == (closest.source, closest.toolchain))
    return list({entry.method: entry for entry in edition}.values())


def changes(entry: Entry, source: str, toolchain: str) -> tuple[str, ...]:
    """Phrases that say how a source and a toolchain differ from an entry's."""
    found = []
    if entry.source != source:
        found.append("the source changed")
    if entry.toolchain != toolchain:
        found.append(f"the toolchain is {toolchain}, not {entry.toolchain}")
    return tuple(found)


def compare(
    old: Sequence[Entry], new: Sequence[Entry], names: Sequence[str], tolerance: float | None
) -> Iterator[Outcome]:
    """Compare the latest winners of the store `new` with those of `old`, by their stored times. Nothing is run."""
    wanted = by_subject([*{entry.id: entry for entry in (*old, *new)}.values()], names)
    olds, news = by_subject(old), by_subject(new)
    for subject, (*_, either) in wanted.items():
        if subject not in olds:
            yield Outcome(either, "skipped", "it is new: the store given as --against has no such call")
        elif subject not in news:
            yield Outcome(either, "skipped", "only the store given as --against has it: tune it again")
        else:
            yield _compared(olds[subject][-1], news[subject], tolerance)


def _compared(before: Entry, afters: Sequence[Entry], tolerance: float | None) -> Outcome:
    """The outcome for one subject: `before` against the newest of `afters` that used the same timer."""
    was = before.result.best
    after = next((each for each in reversed(afters) if each.result.best.timer == was.timer), None)
    if after is None:
        return Outcome(before, "skipped", f"the timers differ: tune it again with --timer {was.timer}")
    now = after.result.best
    changed = changes(before, after.source, after.toolchain)
    if now.config != was.config:
        changed += (f"{now.config} wins",)
    for trial in after.result.trials:
        if trial.config == was.config and trial.status in FAULTY:
            cause = f"the earlier winner is now {trial.status}: {first_line(trial.error or '')}"
            return Outcome(before, "wrong", cause, checked=after.result.checked, changes=changed)
    time_us, limit = now.time_us or 0.0, limit_us(before, now, tolerance)
    detail = "the new winner is unchecked" if before.result.checked and not after.result.checked else None
    status: Verdict = "ok"
    if time_us > limit:
        status = "slower"
    elif detail:
        status = "skipped"
    return Outcome(before, status, detail, (time_us,), limit, after.result.checked, changed)


def _call(key: Mapping[str, Any]) -> str:
    """A text that is equal for two keys of one call, whether they spell out its text arguments or hold digests."""
    return json.dumps({name: to_json(concealed(value)) for name, value in key.items()}, sort_keys=True)
