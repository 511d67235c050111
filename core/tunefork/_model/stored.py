"""A finished search as users read it from a store, and the contract for writing such in other formats."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import attrs

from .result import Result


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
    rules: Sequence[Mapping[str, Any]] = attrs.field(default=(), eq=False, repr=False)
    """The dispatch rules that sweeps have made of this version of the kernel, oldest first, as the store's JSON."""
    _origin: str = attrs.field(eq=False, repr=False)

    @property
    def origin(self) -> str:
        """What was tuned, in any of its versions: a target, a file, or a function by module and name."""
        return self._origin


class Exporter(ABC):
    """A file format that `tunefork export NAME` writes. Each export makes a fresh instance from the options given."""

    @abstractmethod
    def export(self, records: Sequence[Stored], out: Path | None, replace: bool) -> list[Path]:
        """Write the records, and return the files that were written.

        `out` is the file or folder that the user named, if any. Unless `replace` is set, keep what a file holds
        already, or raise `UsageError` rather than overwrite it.
        """
