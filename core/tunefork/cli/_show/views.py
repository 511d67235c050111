"""Makes tables, explanations and JSON of the entries that `tunefork show` has selected."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..._errors import first_line
from ..._model.result import JSON_VERSION
from ..._store.bundles import Bundle
from ..._store.keys import spell, to_json
from ..._store.records import Record
from ..._text import columns, counted, duration, table_lines
from ..._tools.sweep.results import gain_of
from ..._tools.why import side_by_side
from .entries import Entries, ImportEntry, KeyEntry, RuleEntry

_RANKED = 5
_MAX_CAUSE_LENGTH = 200
_KEY_HEADER = ("id", "kernel", "source", "key", "device", "date", "check", "time", "winner")
_IMPORT_HEADER = ("id", "kernel", "imported from", "device", "date", "keys")
_RULE_HEADER = ("id", "kernel", "rule over", "where", "device", "date", "configs")


def listing(entries: Entries) -> list[str]:
    """A table for each kind of entry, with a row for each."""
    kinds = [
        (_KEY_HEADER, list(map(_key_row, entries.keys))),
        (_IMPORT_HEADER, list(map(_import_row, entries.imports))),
        (_RULE_HEADER, list(map(_rule_row, entries.rules))),
    ]
    tables = [table_lines([header, *rows], left=len(header)) for header, rows in kinds if rows]
    return _spaced(tables)


def bundle_lines(bundle: Bundle) -> list[str]:
    """A bundle's settings, and a table of its binaries."""
    counts = Counter((about.get("name", ""), about.get("target", "")) for about in bundle.listing())
    rows = [[name, target, str(count)] for (name, target), count in sorted(counts.items())]
    settings = ", ".join(f"{name}={value}" for name, value in bundle.settings.items())
    table = [*table_lines([("binary", "target", "variants"), *rows], left=2), ""] if rows else []
    return [f"settings: {settings or 'the defaults'}", "", *table]


def totals(entries: Entries) -> str:
    others = [counted(len(each), noun) for each, noun in ((entries.imports, "import"), (entries.rules, "rule")) if each]
    return " and ".join([counted(len(entries.keys), "record"), *others])


def explanations(entries: Entries) -> list[str]:
    """All that is known of each entry, as labelled lines."""
    blocks = []
    for entry in entries.keys:
        blocks.append(columns(_key_facts(entry), left=2))
        if entry.record is not None:
            blocks.append(_comparison(entry.record))
    others = [*map(_import_facts, entries.imports), *map(_rule_facts, entries.rules)]
    return _spaced([*blocks, *(columns(facts, left=2) for facts in others)])


def json_object(root: Path, entries: Entries) -> dict[str, object]:
    return {
        "version": JSON_VERSION,
        "store": str(root),
        "records": list(map(_key_json, entries.keys)),
        "imports": list(map(_import_json, entries.imports)),
        "rules": [{"id": entry.id, "file": str(entry.path), **entry.rule.to_json()} for entry in entries.rules],
    }


def _spaced(blocks: Iterable[list[str]]) -> list[str]:
    """The lines of the blocks, with an empty one between each two."""
    lines: list[str] = []
    for block in blocks:
        lines += [*block, ""]
    return lines[:-1]


def _key_row(entry: KeyEntry) -> list[str]:
    key = entry.key_folder.key
    device = f"{key.device}, interpreter" if "interpreter" in key.toolchain else key.device
    time = winner = ""
    if entry.record is not None:
        best = entry.record.result.best
        time, winner = duration(best.time_us or 0), str(best.config)
    date = f"{entry.changed:%Y-%m-%d}"
    return [entry.id, key.kernel, key.source[:6], spell(key.call), device, date, entry.state, time, winner]


def _import_row(entry: ImportEntry) -> list[str]:
    content, date = entry.content, f"{entry.changed:%Y-%m-%d}"
    return [entry.id, entry.kernel, content.origin, content.device or "unknown", date, str(len(content.entries))]


def _rule_row(entry: RuleEntry) -> list[str]:
    rule, date = entry.rule, f"{entry.changed:%Y-%m-%d}"
    spans = {name: sorted(step.sizes[name] for step in rule.steps) for name in rule.sizes}
    over = ",".join(f"{name}={sizes[0]}..{sizes[-1]}" for name, sizes in spans.items()) or "one shape"
    return [entry.id, rule.kernel, over, spell(rule.key), rule.device, date, str(len(rule.configs))]


def _rule_facts(entry: RuleEntry) -> list[tuple[str, str]]:
    rule = entry.rule
    rows = [
        ("kernel", f"{rule.kernel}, source {rule.source}"),
        ("where", spell(rule.key)),
        ("device", rule.device),
        ("toolchain", rule.toolchain),
        ("file", str(entry.path)),
        ("date", f"{entry.changed:%Y-%m-%d %H:%M:%S %Z}"),
    ]
    rows += [(f"up to {spell(step.sizes)}", str(next(iter(step.configs), "none"))) for step in rule.steps]
    return [*rows, ("past that", "the last config" if rule.open_ended else "none")]


def _key_facts(entry: KeyEntry) -> list[tuple[str, str]]:
    key = entry.key_folder.key
    rows = [
        ("kernel", f"{key.kernel}, source {key.source}"),
        ("key", ", ".join(f"{name}={value}" for name, value in key.call.items()) or "any call"),
        ("device", key.device),
        ("toolchain", key.toolchain),
        ("file", str(entry.path)),
        ("date", f"{entry.changed:%Y-%m-%d %H:%M:%S %Z}"),
    ]
    if entry.record is None:
        return [*rows, ("state", entry.state)]
    return [*rows, ("check", entry.state), *_search_facts(entry.record)]


def _search_facts(record: Record) -> Iterator[tuple[str, str]]:
    result = record.result
    statuses = Counter(trial.status for trial in result.trials)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    yield "search", f"provider {result.provider}, strategy {result.strategy}, timer {result.best.timer}"
    yield "trials", f"{counts}, of {result.space_size:,} configs, in {record.spent_s:.1f} s; stopped: {result.stopped}"
    if gain := gain_of(result):
        yield "speed-up", f"{gain:.2f}x over {result.default}"
    for rank, trial in enumerate(result.ranked[:_RANKED], 1):
        yield f"#{rank}", f"{duration(trial.time_us or 0)}  {trial.config}"
    first_failures = {trial.status: trial for trial in reversed(result.trials) if trial.time_us is None}
    for status, trial in first_failures.items():
        yield status, f"such as {trial.config}: {first_line(trial.error or '')[:_MAX_CAUSE_LENGTH]}"
    for note in result.notes:
        yield "note", note


def _comparison(record: Record) -> list[str]:
    rows = side_by_side(record.result)
    header = ("", "winner", "baseline", "ceiling" if any(ceiling for *_, ceiling in rows) else "")
    return table_lines([header, *rows], left=len(header))


def _import_facts(entry: ImportEntry) -> list[tuple[str, str]]:
    rows = [
        ("kernel", entry.kernel),
        ("device", entry.content.device or "unknown"),
        ("imported from", entry.content.origin),
        ("file", str(entry.path)),
        ("date", f"{entry.changed:%Y-%m-%d %H:%M:%S %Z}"),
    ]
    for key, configs in entry.content.entries:
        label = ",".join(map(str, key)) if isinstance(key, tuple) else spell(key)
        rows += [("" if rank else label, str(config)) for rank, config in enumerate(configs)]
    return rows


def _key_json(entry: KeyEntry) -> dict[str, object]:
    key = entry.key_folder.key
    return {
        "id": entry.id,
        "kernel": key.kernel,
        "source": key.source,
        "device": key.device,
        "toolchain": key.toolchain,
        "key": to_json(key.call),
        "state": entry.state,
        "date": entry.changed.isoformat(timespec="seconds"),
        "file": str(entry.path),
        "best": entry.record.result.best.to_dict() if entry.record else None,
    }


def _import_json(entry: ImportEntry) -> dict[str, object]:
    content = entry.content.to_json()
    return {
        "id": entry.id,
        **{name: content[name] for name in ("kernel", "device", "origin", "entries")},
        "date": entry.changed.isoformat(timespec="seconds"),
        "file": str(entry.path),
    }
