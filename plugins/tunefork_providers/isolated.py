"""The provider `isolated`: a name for `kit.HardwareProvider`, to try a vendor's `kit.Hardware` with."""

import attrs

from tunefork import kit


@attrs.frozen
class Isolated(kit.HardwareProvider):
    """Compiles in a pool of processes while a disposable worker checks and times on a vendor's hardware."""
