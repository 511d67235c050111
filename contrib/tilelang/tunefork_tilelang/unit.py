"""What a compile worker gets of a config."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import attrs

# It changes with the files of a library, or with how they are made.
_FORMAT = 1


@attrs.frozen(kw_only=True)
class Unit:
    """One traced kernel, with all else that decides its code. It is plain data, and holds nothing of the factory."""

    name: str
    ir: bytes = attrs.field(repr=False)
    """Compressed JSON, which has source lines too."""
    ir_digest: str
    out_idx: tuple[int, ...]
    pass_configs: Mapping[str, Any]
    compile_flags: tuple[str, ...]
    target: str
    """As JSON."""
    toolchain: str

    @property
    def key(self) -> str:
        """The name of its library."""
        fields = attrs.asdict(self, filter=lambda field, _: field.name != "ir")
        return hashlib.sha256(json.dumps([_FORMAT, fields], sort_keys=True).encode()).hexdigest()
