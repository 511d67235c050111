"""`tunefork.stored`: the store's finished searches, for programs that report on them or export them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Protocol, TypeVar

import attrs

from .._errors import UsageError
from .._model.stored import Stored
from .._run.environment import existing_store
from .._store.folders import key_folders, rules_in
from .._store.records import Record
from .._store.rules.rule import Rule
from .._system.scripts import is_script, split_file_target
from .._text import printable

_SHORTEST_ID = 4


@attrs.frozen(kw_only=True)
class StoredRecord(Stored):
    """A `Stored` with the record that it shows, for tools that write it again or run it again."""

    file_name: str = attrs.field(eq=False, repr=False)
    """The name that the record has in its key's folder."""
    record: Record = attrs.field(eq=False, repr=False)
    kernel_rules: tuple[Rule, ...] = attrs.field(default=(), eq=False, repr=False)
    """The rules that were made from its edition, or that are for a function of its name on its device."""


def in_store(value: Stored) -> StoredRecord:
    """`value` with its record. It must have come from `stored`."""
    if not isinstance(value, StoredRecord):
        raise UsageError(f"give records from tunefork.stored(), not a {type(value).__name__}")
    return value


def _origin(record: Record) -> str:
    """Where a record's kernel is defined: a file, a ready kernel, or a function with its module unless that is a
    script.
    """
    if (target := record.result.target) is not None:
        return (split_file_target(target) or [target])[0]
    module, _, name = record.definition.partition(":")
    return name if is_script(module) or module.startswith("_tunefork_target_") else record.definition


def stored(*names: str, store: str | os.PathLike[str] | None = None) -> list[Stored]:
    """The store's records, oldest first. Each of `names` is a kernel, or the start of an ID or of a source."""
    root = existing_store(store)
    rules = {rule: rule.to_json() for rule in rules_in(root)}
    found: list[Stored] = [
        StoredRecord(
            id=key_folder.id_of(name),
            kernel=key_folder.key.kernel,
            source=key_folder.key.source,
            device=key_folder.key.device,
            toolchain=key_folder.key.toolchain,
            key=key_folder.key.call,
            finished=record.finished,
            result=record.result,
            path=key_folder.path_of(name),
            rules=tuple(data for rule, data in rules.items() if rule.sweep == record.key.edition),
            kernel_rules=tuple(rule for rule in rules if rule.sweep == record.key.edition or rule.is_for(record.key)),
            origin=_origin(record),
            file_name=name,
            record=record,
        )
        for key_folder in key_folders(root)
        for name, record in key_folder.records().items()
    ]
    return sorted(named(names, found), key=lambda each: (each.finished, each.id))


class _Listed(Protocol):
    """Anything that users can select by its kernel, ID or source, such as a record."""

    @property
    def id(self) -> str: ...

    @property
    def kernel(self) -> str: ...

    @property
    def source(self) -> str: ...


L = TypeVar("L", bound=_Listed)


def named(names: Iterable[str], items: list[L]) -> list[L]:
    """The items that `names` select, as in `stored`. With no names, all of them."""
    ids = {item.id for name in names for item in _named(name, items)}
    return [item for item in items if item.id in ids or not ids]


def _named(name: str, items: list[L]) -> list[L]:
    """The items that one name selects: as a kernel, or else as the start of an ID, or else of a source."""
    if by_kernel := [item for item in items if item.kernel == name]:
        return by_kernel
    by_id = [item for item in items if len(name) >= _SHORTEST_ID and item.id.startswith(name)]
    if len(by_id) > 1:
        raise UsageError(f"{name} is the start of {len(by_id)} IDs: give more of it")
    if by_id:
        return by_id
    if by_source := [item for item in items if len(name) >= _SHORTEST_ID and item.source.startswith(name)]:
        return by_source
    kernels = ", ".join(sorted({item.kernel for item in items})) or "none"
    message = f"the store has no kernel or ID {name!r}: its kernels are {kernels}"
    if os.path.exists(name):
        message += ". If that is a store, give it as --store"
    raise UsageError(printable(message))
