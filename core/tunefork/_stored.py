"""`tunefork.stored`: the store's finished searches, for programs that report on them or export them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar

import attrs

from ._errors import UsageError
from ._preferences import existing_store
from ._result import Result
from ._targets import is_script, split_file_target
from ._text import printable
from .store._records import Record
from .store._shelves import shelves

_SHORTEST_ID = 4


@attrs.frozen(kw_only=True)
class Stored:
    """A finished search. Only `stored` makes these.

    In its key and configs, a value that JSON cannot hold is an object that prints as its name.
    """

    id: str
    kernel: str
    source: str
    """A digest of the kernel's source."""
    device: str
    toolchain: str
    key: Mapping[str, Any]
    finished: datetime
    result: Result
    path: Path | None = attrs.field(default=None, eq=False, repr=False)
    """The file that it was read from: a pin file, or one in a store's folder."""
    _file: tuple[str, Record] = attrs.field(eq=False, repr=False)

    @property
    def origin(self) -> str:
        """What was tuned, in any of its versions: a target, a file, or a function by module and name."""
        if (target := self.result.target) is not None:
            return (split_file_target(target) or [target])[0]
        module, _, name = (definition := self._file[1].definition).partition(":")
        return name if is_script(module) or module.startswith("_tunefork_target_") else definition


def stored(*names: str, store: str | os.PathLike[str] | None = None) -> list[Stored]:
    """The store's records, oldest first. Each of `names` is a kernel, or the start of an ID or of a source."""
    root = existing_store(store)
    found = [
        Stored(
            id=shelf.id_of(name),
            kernel=shelf.key.kernel,
            source=shelf.key.source,
            device=shelf.key.device,
            toolchain=shelf.key.toolchain,
            key=shelf.key.call,
            finished=record.finished,
            result=record.result,
            path=shelf.path_of(name),
            file=(name, record),
        )
        for shelf in shelves(root)
        for name, record in shelf.records().items()
    ]
    return sorted(named(names, found), key=lambda each: (each.finished, each.id))


class _Listed(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def kernel(self) -> str: ...

    @property
    def source(self) -> str: ...


L = TypeVar("L", bound=_Listed)


def named(names: Iterable[str], items: list[L]) -> list[L]:
    """The items of those kernels or IDs. With no names, all."""
    ids = {item.id for name in names for item in _named(name, items)}
    return [item for item in items if item.id in ids or not ids]


def _named(name: str, items: list[L]) -> list[L]:
    if by_kernel := [item for item in items if item.kernel == name]:
        return by_kernel
    by_id = [item for item in items if len(name) >= _SHORTEST_ID and item.id.startswith(name)]
    if len(by_id) > 1:
        raise UsageError(f"{name} is the start of {len(by_id)} IDs: give more of it")
    if not (by_id := by_id or [each for each in items if len(name) >= _SHORTEST_ID and each.source.startswith(name)]):
        kernels = ", ".join(sorted({item.kernel for item in items})) or "none"
        hint = ". If that is a store, give it as --store" * os.path.exists(name)
        raise UsageError(printable(f"the store has no kernel or ID {name!r}: its kernels are {kernels}{hint}"))
    return by_id
