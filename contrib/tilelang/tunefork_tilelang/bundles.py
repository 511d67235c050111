"""The bundles that this process runs from, or adds to."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from tunefork import kit


@attrs.define
class Connection:
    """The adapter fills it in, perhaps while TileLang is still being imported, and `building` follows it."""

    served: kit.Binaries | None = None
    strict: bool = False
    keep: Callable[[str, kit.BundledEntry], None] | None = None


BUNDLES = Connection()
