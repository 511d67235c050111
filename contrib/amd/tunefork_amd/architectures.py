"""The limits of each CDNA generation."""

import attrs

WAVE = 64
MAX_THREADS = 1024
SIMDS = 4
"""In a compute unit. A block's waves are spread over them, and `waves_per_eu` counts the waves on each."""
REGISTERS = 512
"""Vector and accumulation registers for each lane of a SIMD. Its waves share them."""


@attrs.frozen
class Architecture:
    """The limits of one generation of AMD's GPUs, as far as they decide which configs work."""

    lds_bytes: int = 64 << 10
    max_waves_per_eu: int = 8
    takes_kpack: bool = True
    infinity_cache_bytes: int = 0
    """A cache behind L2, which the runtime does not report."""


ARCHITECTURES = {
    "gfx908": Architecture(max_waves_per_eu=10),  # MI100
    "gfx90a": Architecture(),  # MI210, MI250
    "gfx942": Architecture(infinity_cache_bytes=256 << 20),  # MI300, MI325
    "gfx950": Architecture(lds_bytes=160 << 10, takes_kpack=False, infinity_cache_bytes=256 << 20),  # MI350, MI355
}
