"""The heuristic `tiled`, for matrix products, attention and mixtures of experts."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from tunefork import Config, Heuristic, Problem
from tunefork.kit import tile_names, warps_of, with_warps

from . import models
from .favourites import best_estimated, usual_values
from .machine import MAX_REGISTERS, Machine

_SMALLEST_TILE = 16
# Switches that have the copy engine load the tiles, and the share of the time that this usually leaves.
_TMA, _TMA_GAIN = ("TMA", "USE_TMA"), 0.93
_GROUPS = ("GROUP_M", "GROUP_SIZE_M", "group_m", "group_size_m")
_LENGTHS = ("S", "N_CTX", "seqlen", "seq_len", "seqlen_q")
_DEPTHS = ("D", "HEAD_DIM", "head_dim", "BLOCK_DMODEL")

# (M, N, K, warps, stages): from the largest tile, which has the most reuse, to the smallest, which has the most blocks.
_TILES = (
    (128, 256, 64, 8, 3),
    (128, 128, 64, 8, 4),
    (256, 128, 64, 8, 3),
    (128, 128, 64, 4, 4),
    (128, 64, 64, 4, 3),
    (64, 128, 64, 4, 4),
    (64, 64, 128, 4, 3),
    (64, 64, 64, 4, 4),
    (64, 32, 128, 4, 4),
    (32, 32, 128, 2, 4),
)


@attrs.frozen
class Tiled(Heuristic):
    """For kernels tiled by BM, BN and BK: scales tiles to the shape, estimates times, and defers what would not fit.

    BLOCK_M, BLOCK_SIZE_M and TILE_M are understood too. It derives EVEN_M, EVEN_N and EVEN_K for kernels that
    leave them to it. For a mixture of experts, it goes by the rows that each expert gets.
    """

    _models: list[Any] = attrs.field(factory=list, init=False, eq=False, repr=False)

    def applies(self, problem: Problem) -> bool:
        return {"M", "N"} <= tile_names(problem.space).keys()

    def suggest(self, problem: Problem) -> Iterator[Mapping[str, Any]]:
        best = [config for config in best_estimated(self, problem) if not self.defer(problem, config)]
        if _layer(problem) and best:
            yield from best
            return
        # The estimate errs alike on configs that are alike, so the usual tiles are a better bet than its runners-up.
        yield from best[:1]
        names, tunables, rest = tile_names(problem.space), problem.space.tunables, usual_values(problem)
        rest.update({name: True for name in _TMA if True in tunables.get(name, ())})
        configs = []
        for *tile, warps, stages in _TILES:
            scaled = {axis: min(size, _cover(problem, axis)) for axis, size in zip("MNK", tile, strict=True)}
            wanted = {names[axis]: size for axis, size in scaled.items() if axis in names}
            # A warp needs at least a 16 x 16 piece of the tile.
            fitting = max(1, min(warps, scaled["M"] * scaled["N"] // 256))
            wanted.update(with_warps(fitting, problem.device), num_stages=stages)
            nearest = {name: _nearest(tunables[name], value) for name, value in wanted.items() if name in tunables}
            configs.append(Config({**rest, **nearest}))
        likely = (config for config in configs if not self.defer(problem, config))
        yield from sorted(likely, key=lambda config: _leaves_processors_idle(problem, config))

    def defer(self, problem: Problem, config: Config) -> bool:
        names, device = tile_names(problem.space), problem.device
        tile = {axis: config[name] for axis, name in names.items() if name in config}
        if not {"M", "N"} <= tile.keys():
            return False
        for axis, size in tile.items():
            # Tensor cores work on 64 rows at a time, so up to that a tile may pay even when it overhangs.
            if size > max(64, _cover(problem, axis)) and size > _nearest(problem.space.tunables[names[axis]], 1):
                return True
        if device.shared_bytes is None:
            return False
        warps, stages = warps_of(config.get, device), config.get("num_stages", 3)
        # Only Hopper was measured. Elsewhere the fewest buffers are assumed, so that nothing is deferred in error.
        stages = models.buffers(tile["M"], warps, stages) if device.arch == "sm_90" else max(1, stages - 1)
        if _is_attention(problem):
            depth = _first(problem, _DEPTHS, 64)
            staged, accumulators = depth * (tile["M"] + 2 * tile["N"] * stages), tile["M"] * (depth + tile["N"])
        else:
            staged, accumulators = (tile["M"] + tile["N"]) * tile.get("K", 0) * stages, tile["M"] * tile["N"]
        return bool(
            staged * (problem.itemsize or 2) > device.shared_bytes
            or accumulators / (warps * (device.warp_size or 32)) > MAX_REGISTERS
        )

    def estimate(self, problem: Problem, config: Config) -> float | None:
        # It is asked about thousands of configs in a row, so the rest is worked out once.
        if not self._models or self._models[0] is not problem:
            self._models[:] = problem, _model_of(problem)
        names, model = self._models[1]
        value_of = dict(config.items()).get  # A config's own `get` is slow for a name that it lacks.
        tile = tuple(map(value_of, names))
        if model is None or None in tile:
            return None
        group, split = next(filter(None, map(value_of, _GROUPS)), None), value_of("SPLIT_K") or 1
        estimate: float = model(tile, warps_of(value_of, problem.device), value_of("num_stages") or 3, split, group)
        return estimate * (_TMA_GAIN if any(map(value_of, _TMA)) else 1)

    def derive(self, problem: Problem, config: Config) -> Mapping[str, Any]:
        # Only from an argument of exactly that name: a wrong guess here would drop a mask that the kernel needs.
        arguments = problem.arguments
        return {
            f"EVEN_{axis}": bool(arguments[axis] % config[name] == 0)
            for axis, name in tile_names(problem.space).items()
            if f"EVEN_{axis}" not in arguments
            and _requires(problem, f"EVEN_{axis}")
            and type(arguments.get(axis)).__name__ in ("int", "SymInt")
            and name in config
        }


def _model_of(problem: Problem) -> tuple[list[str], Callable[..., float] | None]:
    """The tunables of the tile, and a function of (tile, warps, stages, split, group)."""
    names, machine, itemsize = tile_names(problem.space), Machine.of(problem.device), problem.itemsize or 2
    m, n, k = (_extent(problem, axis) for axis in "MNK")
    if problem.device.kind == "cpu" or not (m and n):
        return [], None
    if _is_attention(problem):
        heads = _first(problem, ("B", "Z", "batch"), 1) * _first(problem, ("H", "heads", "num_heads"), 16)
        sizes = (heads, m, _first(problem, _DEPTHS, 128))
        return [names["M"], names["N"]], lambda tile, warps, stages, *_: models.attention(
            machine, *sizes, tile, warps, stages, itemsize
        )
    if not (k and "K" in names):
        return [], None
    tile = [names[axis] for axis in "MNK"]
    if layer := _layer(problem):
        return tile, lambda tile, warps, stages, _, group: models.fused_moe(
            machine, layer, tile, warps, stages, group or 1, itemsize
        )

    def matmul(tile: tuple[int, int, int], warps: int, stages: int, split: int, group: int | None) -> float:
        cycles = models.matmul(machine, (m, n, k), tile, warps, stages, split, itemsize)
        return cycles if group is None else cycles * models.ungrouped(math.ceil(m / tile[0]), group)

    return tile, matmul


def _layer(problem: Problem) -> tuple[int, int, int, int, int] | None:
    """The sizes of a mixture of experts."""
    if problem.op != "fused_moe":
        return None
    m, e, n, k, topk = (_first(problem, (name,), 0) for name in ("M", "E", "N", "K", "TOPK"))
    return (m, e, n, k, topk) if m and e and n and k and topk else None


def _first(problem: Problem, names: tuple[str, ...], otherwise: int) -> int:
    return next((problem.shape[name] for name in names if problem.shape.get(name, 0) > 0), otherwise)


def _requires(problem: Problem, name: str) -> bool:
    """A parameter with a default is the kernel's own business, unless it is declared to be a matmul."""
    if name not in problem.parameters:
        return False
    if problem.op == "matmul":
        return True
    parameter = inspect.signature(problem.adapter.unwrap(problem.fn)).parameters[name]
    return parameter.default is parameter.empty


def _is_attention(problem: Problem) -> bool:
    if problem.op is not None:
        return problem.op == "attention"
    return "K" not in tile_names(problem.space) and any(name in problem.shape for name in _LENGTHS)


def _extent(problem: Problem, axis: str) -> int | None:
    if layer := _layer(problem):
        m, e, n, k, topk = layer
        mean, deviation = models.expert_rows(m, e, topk)
        # The rows of a busy expert, and the larger of the two products.
        return {"M": min(m, math.ceil(mean + 2 * deviation)), "N": max(2 * n, k), "K": max(n, k)}[axis]
    if problem.op == "fused_moe":
        return None
    return _first(problem, _LENGTHS if _is_attention(problem) else (axis,), 0) or None


def _cover(problem: Problem, axis: str) -> int:
    """The smallest power of two that covers the problem along an axis."""
    extent = _extent(problem, axis)
    return 1 << 30 if extent is None else max(_SMALLEST_TILE, 1 << (extent - 1).bit_length())


def _nearest(values: Sequence[Any], wanted: int) -> Any:
    if isinstance(values, range):
        return values[min(max(round((wanted - values.start) / values.step), 0), len(values) - 1)]
    return min(values, key=lambda value: abs(math.log2(max(value or 0, 0.5) / wanted)))


def _leaves_processors_idle(problem: Problem, config: Config) -> bool:
    names, rows, columns = tile_names(problem.space), _extent(problem, "M"), _extent(problem, "N")
    if _is_attention(problem) or not (rows and columns and problem.device.processors):
        return False
    blocks = math.ceil(rows / config[names["M"]]) * math.ceil(columns / config[names["N"]])
    return bool(blocks < 0.75 * problem.device.processors)
