"""The names that kernels give their tile sizes."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

from tunefork._model.space import Space

_TILE = re.compile(r"(?:B|BLOCK_?|BLOCK_SIZE_|TILE_?)([MNK])", re.IGNORECASE)


@functools.lru_cache(maxsize=32)
def tile_names(space: Space) -> Mapping[str, str]:
    """The tunable that tiles each of "M", "N" and "K": BM, BLOCK_M, BLOCK_SIZE_M or TILE_M, if its values are sizes."""
    return {
        match[1].upper(): name
        for name, values in space.tunables.items()
        if (match := _TILE.fullmatch(name)) and all(type(value) is int and value > 0 for value in values[:64])
    }
