"""What `tunefork doctor` prints."""

from __future__ import annotations

from typing import Literal

import attrs


@attrs.frozen
class Diagnosis:
    """The outcome of one check of the machine."""

    status: Literal["ok", "warning", "error"] = attrs.field(validator=attrs.validators.in_(("ok", "warning", "error")))
    """An error stops tuning that should work here. A warning makes it slower or less complete."""
    subject: str
    finding: str
    fix: str | None = None
