"""The names that kernels give their tile sizes and the size of their blocks."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from tunefork._model.device import Device
from tunefork._model.space import Space

_TILE = re.compile(r"(?:B|BLOCK_?|BLOCK_SIZE_|TILE_?)([MNK])", re.IGNORECASE)
# Some languages count a block's threads, and not its warps.
_THREADS = ("threads", "thread_num", "num_threads")


@functools.lru_cache(maxsize=32)
def tile_names(space: Space) -> Mapping[str, str]:
    """The tunable that tiles each of "M", "N" and "K": BM, BLOCK_M, BLOCK_SIZE_M or TILE_M, if its values are sizes."""
    return {
        match[1].upper(): name
        for name, values in space.tunables.items()
        if (match := _TILE.fullmatch(name)) and all(type(value) is int and value > 0 for value in values[:64])
    }


def warps_of(value_of: Callable[[str], Any], device: Device) -> Any:
    """A block's warps, from `num_warps` or a count of threads, and else 4. `value_of` is a config's `get`."""
    if warps := value_of("num_warps"):
        return warps
    threads = next((each for each in map(value_of, _THREADS) if type(each) is int), 0)
    return threads // (device.warp_size or 32) or 4


def with_warps(warps: int, device: Device) -> dict[str, int]:
    """That many warps, under each name that `warps_of` reads."""
    return {"num_warps": warps, **dict.fromkeys(_THREADS, warps * (device.warp_size or 32))}
