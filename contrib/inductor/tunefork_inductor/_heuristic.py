"""The heuristic `inductor`, which suggests Inductor's tiles for other kernels."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from tunefork import Device, Heuristic, Problem
from tunefork.kit import tile_names

from ._internals import listed_tiles

_GROUP = re.compile(r"GROUP_(?:SIZE_)?M", re.IGNORECASE)


@attrs.frozen
class InductorTiles(Heuristic):
    """For kernels tiled by BM, BN and BK: suggests the configs that torch.compile would time, scaled to the shape.

    BLOCK_M, BLOCK_SIZE_M and TILE_M are understood too. The lists are those of the installed torch.
    """

    def priority(self, device: Device) -> int | None:
        # A fixed list gives way to heuristics that look at the device.
        return None if device.kind == "cpu" else -1

    def applies(self, problem: Problem) -> bool:
        return problem.op in (None, "matmul") and len(tile_names(problem.space)) == 3

    def suggest(self, problem: Problem) -> Iterator[Mapping[str, Any]]:
        names, tunables, dtype = tile_names(problem.space), problem.space.tunables, problem.dtype or ""
        rest = {name: values[len(values) // 2] for name, values in tunables.items()}
        if problem.default is not None and problem.default in problem.space:
            rest.update(problem.default)
        configs = []
        for listed in listed_tiles(dtype, amd=problem.device.vendor == "amd"):
            tile = {axis: _scaled(listed[f"block_{axis.lower()}"], axis, problem) for axis in "MNK"}
            # These are Inductor's rules: a warp needs a 16 x 16 piece of the tile, and rows go in groups of 8.
            wishes = {**listed, "num_warps": min(listed["num_warps"], tile["M"] * tile["N"] // 256)}
            wishes.update({name: listed.get("group_m", 8) for name in tunables if _GROUP.fullmatch(name)})
            granted = {name: value for name, value in wishes.items() if value in tunables.get(name, ())}
            configs.append((_merit(tile, problem), {**rest, **granted, **{names[a]: tile[a] for a in "MNK"}}))
        yield from (config for _, config in sorted(configs, key=lambda pair: pair[0], reverse=True))


def _scaled(size: int, axis: str, problem: Problem) -> int:
    extent = problem.shape.get(axis)
    least = 32 if axis == "K" and problem.dtype == "int8" else 16
    return max(least, min(size, 1 << (extent - 1).bit_length()) if extent else size)


def _merit(tile: Mapping[str, int], problem: Problem) -> tuple[float, int]:
    """Inductor's list has no order. Here the largest tile that gives every processor a block comes first."""
    blocks = math.prod(math.ceil((problem.shape.get(axis) or 1 << 20) / tile[axis]) for axis in "MN")
    return min(1.0, blocks / (0.75 * (problem.device.processors or 1))), tile["M"] * tile["N"]
