"""What `tunefork doctor` prints."""

from __future__ import annotations

from typing import Literal

import attrs


@attrs.frozen
class Diagnosis:
    """One finding about the machine, from a provider, an adapter or the core."""

    status: Literal["ok", "warning", "error"] = attrs.field(validator=attrs.validators.in_(("ok", "warning", "error")))
    """An error stops tuning that should work here. A warning makes it slower or less complete."""
    subject: str
    finding: str
    fix: str | None = None
