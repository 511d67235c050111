"""Rejects the configs that an NVIDIA architecture cannot run, and puts first those that suit it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from tunefork import Config, Device, Heuristic, Problem
from tunefork.kit import tile_names, warps_of, with_warps

from .limits import MAX_REGISTERS, MAX_WARPS, REGISTER_FILE, TENSOR_COLUMNS, limits_of, staged_bytes, uses_groups

_TILES = ((128, 256), (128, 128), (64, 128), (64, 64))
# A K step of this many bytes fills one swizzled row of shared memory.
_ROW_BYTES = 128
_MAX_STAGES = 5
# From this size on, a matmul is bound by its matrix units.
_LARGE = 1024


@attrs.frozen
class Architecture(Heuristic):
    """Knows the limits of Ampere, Ada, Hopper and Blackwell, and the matmul tiles that suit each."""

    device = "nvidia"

    def priority(self, device: Device) -> int | None:
        return 100 if limits_of(device.arch) else None

    def applies(self, problem: Problem) -> bool:
        return limits_of(problem.device.arch) is not None

    def reject(self, problem: Problem, config: Config) -> str | None:
        if problem.space.explicit:  # Who lists a config gets the compiler's own error, which a hook may be waiting for.
            return None
        warps, blocks, limits = config.get("num_warps"), config.get("num_ctas"), limits_of(problem.device.arch)
        reason = None
        if type(warps) is int and (not 0 < warps <= MAX_WARPS or warps.bit_count() > 1):
            reason = f"num_warps must be a power of two up to {MAX_WARPS}"
        elif type(blocks) is int and blocks > 1 and limits and not limits.clusters:
            reason = f"{limits.name} has no block clusters, so num_ctas must be 1"
        # To any other function, these names may mean something else.
        return reason if reason and problem.adapter.toolchain(problem.fn).startswith("triton ") else None

    def defer(self, problem: Problem, config: Config) -> bool:
        limits, names = limits_of(problem.device.arch), tile_names(problem.space)
        values = [*(config.get(names.get(axis, "")) for axis in "MNK"), *_options(config, problem.device)]
        if limits is None or not all(type(value) is int and value > 0 for value in values):
            return False
        rows, columns, depth, warps, stages, blocks, registers = (int(value or 0) for value in values)
        staged = staged_bytes(limits, (rows, columns, depth), warps, stages, problem.itemsize or 2)
        grouped = uses_groups(limits, rows, warps)
        if grouped and limits.matrix == "tcgen05":
            crowded = max(rows, 128) * columns > 128 * TENSOR_COLUMNS * blocks
        else:
            crowded = rows * columns >= blocks * min(32 * warps * registers, REGISTER_FILE)
        large = all(problem.shape.get(axis, 0) >= _LARGE for axis in "MNK")
        too_big = staged > blocks * (problem.device.shared_bytes or limits.shared_bytes)
        return too_big or crowded or (large and limits.matrix != "mma" and not grouped)

    def suggest(self, problem: Problem) -> Iterator[Mapping[str, Any]]:
        """The largest tiles that still give each processor a block, with as many stages as fit."""
        names, tunables = tile_names(problem.space), problem.space.tunables
        if len(names) < 3 or not all(axis in problem.shape for axis in "MN"):
            return
        rest = {name: values[len(values) // 2] for name, values in tunables.items()}
        for rows, columns in _TILES:
            blocks = problem.shape["M"] // rows * (problem.shape["N"] // columns)
            if blocks < 0.9 * (problem.device.processors or 100):
                continue
            tile = {names["M"]: rows, names["N"]: columns, names["K"]: _ROW_BYTES // (problem.itemsize or 2)}
            warps = with_warps(8 if rows == 128 else 4, problem.device)
            for stages in range(_MAX_STAGES, 1, -1):
                wanted = {**tile, **warps, "num_stages": stages, "num_ctas": 1}
                config = Config({name: wanted.get(name, value) for name, value in rest.items()})
                if config in problem.space and not self.defer(problem, config):
                    yield config
                    break


def _options(config: Config, device: Device) -> list[Any]:
    defaults = {"num_stages": 3, "num_ctas": 1, "maxnreg": MAX_REGISTERS}
    return [warps_of(config.get, device), *(config.get(name) or default for name, default in defaults.items())]
