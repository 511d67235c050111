"""Picks one record for each key, for the formats that have room for no more."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tunefork import Stored

_CHECKS = (None, "vote", "reference")


def winners(records: Iterable[Stored]) -> list[Stored]:
    """Of the newest source and toolchain, the newest that was checked and that no stricter check has caught."""
    by_key: dict[object, list[Stored]] = {}
    for record in sorted(records, key=lambda each: each.finished):
        by_key.setdefault((record.kernel, record.device, frozenset(record.key.items())), []).append(record)
    return sorted(map(_best, by_key.values()), key=lambda each: each.finished)


def _best(records: list[Stored]) -> Stored:
    current = [each for each in records if (each.source, each.toolchain) == (records[-1].source, records[-1].toolchain)]

    def standing(record: Stored) -> tuple[bool, bool]:
        stricter = (
            each for each in current if _CHECKS.index(each.result.checked) > _CHECKS.index(record.result.checked)
        )
        caught = {t.config for each in stricter for t in each.result.trials if t.status in ("wrong", "unstable")}
        return record.result.best.config not in caught, record.result.checked is not None

    return max(reversed(current), key=standing)


def triton_version(record: Stored) -> str | None:
    found = re.match(r"triton ([\w.+]{1,40})", record.toolchain, re.ASCII)
    return found[1] if found else None
