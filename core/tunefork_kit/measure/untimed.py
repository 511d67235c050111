"""Takes the place of the contest in a run that only checks."""

from __future__ import annotations

from .entries import Entry
from .screening import Contest

# An `ok` trial must have a time. This one says that it has none of its own.
_NO_TIME_US = 1.0


class Untimed(Contest):
    """Checks each entry, runs it `repeats` times more to see that its outputs hold still, and samples none."""

    repeats = 1

    def screen(self, entry: Entry) -> None:
        with self._blame(entry):
            self.bench.check(entry.config)
            entry.samples_us, entry.time_us = [_NO_TIME_US], _NO_TIME_US
        self.entries[entry.config] = entry
        self.changed[entry] = None
        self._follow_vote()

    def finish(self) -> None:
        self._follow_vote()
        for entry in self.usable():
            with self._blame(entry):
                self.bench.confirm(entry.config, self.repeats)


class Repeated(Untimed):
    """The same for `verify`, which looks harder for races."""

    repeats = 4
