"""The configs that may be tried in place of a launch as written."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from tunefork import Space

from .facts import Facts

_WARPS, _STAGES = (1, 2, 4, 8, 16, 32), (1, 2, 3, 4, 5)
# With four warps, these let four and three blocks share a processor.
_REGISTER_LIMITS = (128, 168)
_TILE = re.compile(r"(?i:.*(block|tile).*)|B[MNKVD]")
_SMALLEST_TILE = 16
# With so many, no thread of a warp of 64 is spare, even if the tile is halved.
_ELEMENTS_OF_A_WARP = 128


def named_like_tiles(constants: Mapping[str, Any]) -> list[str]:
    return [name for name, value in constants.items() if _TILE.fullmatch(name) and type(value) is int]


def option_values(facts: Facts, written: Mapping[str, Any], parameters: Collection[str]) -> dict[str, list[Any]]:
    """The values of each launch option, with the written one first. One that the kernel can read is left out."""
    warps, stages = written["num_warps"], written["num_stages"]
    values: dict[str, list[Any]] = {"num_warps": [each for each in _WARPS if warps // 8 <= each <= 4 * warps]}
    if facts.has_dot and facts.has_loop:  # No other loop is pipelined.
        values["num_stages"] = list(_STAGES)
    if facts.has_dot and "maxnreg" in written:
        values["maxnreg"] = [None, *_REGISTER_LIMITS]
    if facts.read & facts.written:
        # Spare warps repeat the loads of others, and further stages move loads ahead of the stores before them.
        most = max(warps, facts.least_updated // _ELEMENTS_OF_A_WARP) if warps > 1 else 1
        values["num_warps"] = [each for each in values["num_warps"] if each <= most and not facts.reads_back]
        if "num_stages" in values:
            values["num_stages"] = [each for each in _STAGES if each <= stages]
    return {name: [written[name], *each] for name, each in values.items() if name not in parameters}


def tile_values(facts: Facts, tiles: Mapping[str, int], followed: Collection[str]) -> dict[str, list[int]]:
    """Half and twice each tile that is free. `followed` are those that the grid function reads."""
    if facts.reads_back:
        return {}
    return {
        name: [side, *[side // 2] * (side > _SMALLEST_TILE), *[2 * side] * facts.may_grow(name)]
        for name, side in tiles.items()
        if side >= _SMALLEST_TILE and side.bit_count() == 1 and facts.is_free(name, name in followed)
    }


def space_of(values: Mapping[str, list[Any]]) -> Space:
    space = Space(**values)
    if "maxnreg" not in values:
        return space
    # With fewer warps a limit lets no more blocks run at once, and more warps have that limit anyway.
    return space.where(lambda num_warps, maxnreg: maxnreg == values["maxnreg"][0] or num_warps in (4, 8))
