"""Which Ray resource counts a cluster's devices. It does not import Ray."""

from __future__ import annotations

from tunefork import Device

GPU = "GPU"
_GPU_KINDS = ("cuda", "xpu")


def default_resource(device: Device) -> str | None:
    """The resource that counts devices of this kind. None means that each node is one device."""
    return GPU if device.kind in _GPU_KINDS else None
