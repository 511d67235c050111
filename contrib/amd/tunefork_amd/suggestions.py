"""Where to start on CDNA."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tunefork import Config, Problem

from .architectures import Architecture
from .tiles import Tiling, covering

# (rows, columns, bytes along K, warps), largest first. Two stages of each fit in 64 KiB.
_MATMUL = (
    (256, 256, 128, 8),
    (256, 128, 128, 8),
    (128, 128, 128, 4),
    (128, 128, 256, 8),
    (128, 64, 128, 4),
    (64, 64, 256, 4),
    (32, 64, 256, 4),
    (32, 32, 512, 4),
    (16, 32, 512, 2),
)
# (queries, keys, warps, stages)
_ATTENTION = ((128, 64, 4, 1), (128, 64, 4, 2), (256, 64, 8, 1), (128, 32, 4, 2), (64, 64, 4, 1), (64, 32, 4, 2))
_BUSY_ENOUGH = 0.75


def starting_points(problem: Problem, tiling: Tiling, architecture: Architecture) -> Iterator[Config]:
    """Each is moved to the nearest values that the space has. It may still break a constraint."""
    tunables = problem.space.tunables
    for sizes, warps, stages in _attention() if tiling.head_size else _matmul(problem, tiling):
        wanted = {tiling.names[axis]: size for axis, size in sizes.items()}
        # With kpack=2, a thread reads two instructions' worth of K from LDS at once.
        kpack = 2 if architecture.takes_kpack and sizes.get("K", 32) >= 32 else 1
        wanted.update(num_warps=warps, num_stages=stages, matrix_instr_nonkdim=16, kpack=kpack, waves_per_eu=0)
        if problem.space.explicit:
            yield min(problem.space, key=lambda config: sum(_gap(config.get(k), v) for k, v in wanted.items()))
        else:
            default = problem.default or Config()
            rest = {name: default.get(name, values[len(values) // 2]) for name, values in tunables.items()}
            yield Config(rest, **{name: _closest(tunables[name], wanted[name]) for name in wanted if name in tunables})


def _attention() -> list[tuple[dict[str, int], int, int]]:
    return [({"M": queries, "N": keys}, warps, stages) for queries, keys, warps, stages in _ATTENTION]


def _matmul(problem: Problem, tiling: Tiling) -> list[tuple[dict[str, int], int, int]]:
    """The largest tiles that give most compute units a block come first, then those that give the most."""
    shape = {axis: size for axis in "MNK" if (size := problem.shape.get(axis, 0)) > 0}
    points = []
    for rows, columns, depth_bytes, warps in _MATMUL:
        sizes = {"M": rows, "N": columns, "K": depth_bytes // tiling.itemsize}
        sizes.update({axis: min(sizes[axis], covering(size)) for axis, size in shape.items()})
        points.append((sizes, min(warps, sizes["M"] * sizes["N"] // 256), 2))
    if not (problem.device.processors and {"M", "N"} <= shape.keys()):
        return points
    enough = _BUSY_ENOUGH * problem.device.processors

    def shortfall(sizes: dict[str, int]) -> float:
        return max(0, enough - -(-shape["M"] // sizes["M"]) * -(-shape["N"] // sizes["N"]))

    return sorted(points, key=lambda point: shortfall(point[0]))


def _closest(values: Sequence[Any], wanted: int) -> Any:
    if isinstance(values, range):  # It may be far too long to walk.
        at = max(0, min(len(values) - 1, (wanted - values.start) // values.step))
        values = values[at : at + 2]
    return min(values, key=lambda value: _gap(value, wanted))


def _gap(value: object, wanted: int) -> float:
    number = value if isinstance(value, int) else 0
    return abs(number - wanted) / (abs(number) + wanted + 1)
