"""What each mode may do for a new key. A new mode gets a row here, and its name in `_run/environment.py`."""

from __future__ import annotations

import attrs

from .._run.environment import Mode


@attrs.frozen(kw_only=True)
class Conduct:
    """The rights of one mode. `Tuner._by_mode` acts on them."""

    searches: bool = False
    """Whether it times configs, and writes what it learns to the store. If not, it takes a stored winner or a guess."""
    defers: bool = False
    """Whether it searches in the background, while the call runs with a guess."""
    records: bool = False
    """Whether it saves the call for `tunefork prepare`."""
    stands_aside: bool = False
    """Whether it leaves the function alone, with no store and no check."""


CONDUCT: dict[Mode, Conduct] = {
    "tune": Conduct(searches=True),
    "background": Conduct(searches=True, defers=True),
    "record": Conduct(records=True),
    "frozen": Conduct(),
    "off": Conduct(stands_aside=True),
}
