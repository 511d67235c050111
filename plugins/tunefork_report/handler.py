"""The `html` handler."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from tunefork import Handler, Result
from tunefork.kit import printable

from .runs import Run
from .saving import DEFAULT_DETAILS, DEFAULT_PATH, check_writable, save

if TYPE_CHECKING:
    from .page import Page


@attrs.define(eq=False)
class Html(Handler):
    """Writes a report: one web page that needs no network. All the shapes of a sweep share it."""

    path: Path = attrs.field(
        default=DEFAULT_PATH,
        converter=Path,
        validator=lambda _, __, path: check_writable(path),
        metadata={"help": "the file to write"},
    )
    details: int = attrs.field(
        default=DEFAULT_DETAILS,
        validator=attrs.validators.ge(0),
        metadata={"help": "the most results to show in full; 0 for all"},
    )
    _runs: list[Run] = attrs.field(factory=list, init=False, repr=False)
    _page: Page | None = attrs.field(default=None, init=False, repr=False)

    def finish(self, result: Result) -> None:
        from .page import Page

        self._page = self._page or Page(self.details)
        self._runs.append(Run(result))
        save(self._page.html(self._runs), self.path)
        if len(self._runs) == 1:
            print(printable(f"report: {self.path}"), file=sys.stderr)
