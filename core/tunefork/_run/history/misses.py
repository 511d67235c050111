"""Says why the store has no answer."""

from __future__ import annotations

from ..._store.folders import CALL, LOG, RECORD, key_folders
from ..._store.keys import Key, differences, distance
from .stored_search import StoredSearch

_MAX_DIFFERENCES = 8


def explain_miss(stored_search: StoredSearch) -> str:
    key_folder, key = stored_search.key_folder, stored_search.key_folder.key
    records = key_folder.records()
    if any(name.startswith(stored_search.name) for name in key_folder.names(LOG)):
        return "its search was interrupted"
    if f"{stored_search.name}.json" in records:
        return "the stored search had a smaller budget or timeout, or its winner no longer works"
    if any(name.startswith(stored_search.method) for name in records):
        return "the configs have changed"
    if records:
        return "it was tuned with another reference, check, timer, objective, default, plugin, seed or widen"
    if key_folder.names(RECORD):
        return "its record cannot be read"
    if (key_folder.path / CALL).exists():
        return "it is recorded, and tunefork prepare has not tuned it"
    others = [other.key for other in key_folders(key_folder.root, key.kernel) if other.names(RECORD)]
    if not others:
        return f"{key_folder.root} has no result for a kernel of that name"
    closest = min(others, key=lambda other: (len(_differences(key, other)), distance(key.call, other.call)))
    return f"against the closest record, {'; '.join(_differences(key, closest)[:_MAX_DIFFERENCES])}"


def _differences(key: Key, other: Key) -> list[str]:
    setting = [{"the device": each.device, "the toolchain": each.toolchain} for each in (key, other)]
    source = ["the source has changed"] if key.source != other.source else []
    return [*source, *differences(*setting), *differences(key.call, other.call)]
