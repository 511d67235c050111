"""Picks one record for each key, for the export formats that have room for no more."""

from __future__ import annotations

from collections.abc import Iterable

from .._errors import UsageError, warn_once
from .._model.stored import Stored
from .._text import printable

_CHECKS = (None, "vote", "bits", "reference")


def winners(records: Iterable[Stored], *, keep_ties: bool = False) -> list[Stored]:
    """For each key, the newest that was checked and that no stricter check has caught.

    Unless `keep_ties` is set, a kernel is left out if time alone has decided a tied vote of its. All of it goes, or
    another key's winner would be looked up in that one's place.
    """
    by_kernel: dict[object, list[Stored]] = {}
    for record in sorted(records, key=lambda each: each.finished):
        by_kernel.setdefault((record.kernel, record.device), []).append(record)
    by_key: dict[object, list[Stored]] = {}
    for record in (record for group in by_kernel.values() for record in _alike(group)):
        by_key.setdefault((record.kernel, record.device, frozenset(record.key.items())), []).append(record)
    best = sorted(map(_best, by_key.values()), key=lambda each: each.finished)
    if keep_ties:
        return best
    tied = {each.kernel: each.result.tied for each in best if each.result.tied and len(each.result.ranked) > 1}
    for kernel, outputs in tied.items():
        _warn(f"{kernel} is left out: its configs disagree on {', '.join(outputs)}, so give reference= or outputs=")
    return [each for each in best if each.kernel not in tied]


def _alike(records: list[Stored]) -> list[Stored]:
    """Of one kernel's records, those of its newest source and of one objective, which is time if any has that."""
    newest = records[-1]
    current = [each for each in records if each.source == newest.source]
    origins = {each.origin for each in current}
    if others := {each.origin: each for each in records if each.origin not in origins}:
        sources = ", ".join(f"{each.source[:6]} for {each.origin}" for each in (*others.values(), newest))
        raise UsageError(printable(f"several kernels are called {newest.kernel}: give one's source, from {sources}"))
    objectives = [each.result.objective for each in current]
    objective = None if None in objectives else objectives[-1]
    if other := next((each.id for each in current if each.result.objective != objective), None):
        _warn(f"{newest.kernel} is exported for {objective or 'time'}: for another objective, give IDs such as {other}")
    if stale := {frozenset(each.key.items()) for each in records} - {frozenset(each.key.items()) for each in current}:
        _warn(f"{newest.kernel} was tuned for {len(stale)} more keys before its source changed: they are left out")
    return [each for each in current if each.result.objective == objective]


def _best(records: list[Stored]) -> Stored:
    current = [each for each in records if each.toolchain == records[-1].toolchain]

    def standing(record: Stored) -> tuple[bool, bool]:
        stricter = (
            each for each in current if _CHECKS.index(each.result.checked) > _CHECKS.index(record.result.checked)
        )
        caught = {t.config for each in stricter for t in each.result.trials if t.status in ("wrong", "unstable")}
        return record.result.best.config not in caught, record.result.checked is not None

    return max(reversed(current), key=standing)


def _warn(message: str) -> None:
    warn_once(printable(message))
