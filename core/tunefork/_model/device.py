"""A device, described as plain data."""

from __future__ import annotations

import attrs


@attrs.frozen
class Device:
    """A device as plain data. A limit is None where it is unknown or has no meaning."""

    kind: str
    """PyTorch's name for the device type, such as "cuda" or "cpu"."""
    name: str = ""
    index: int = attrs.field(default=0, kw_only=True)
    vendor: str = attrs.field(default="", kw_only=True)
    arch: str = attrs.field(default="", kw_only=True)
    """The compiler's target, such as "sm_90" or "gfx942"."""
    processors: int | None = attrs.field(default=None, kw_only=True)
    warp_size: int | None = attrs.field(default=None, kw_only=True)
    shared_bytes: int | None = attrs.field(default=None, kw_only=True)
    """The most shared memory that one block can have."""
    l2_bytes: int | None = attrs.field(default=None, kw_only=True)
    memory_bytes: int | None = attrs.field(default=None, kw_only=True)

    @property
    def place(self) -> str:
        """The device as PyTorch spells it: "cpu" or "cuda:0"."""
        return self.kind if self.kind == "cpu" else f"{self.kind}:{self.index}"
