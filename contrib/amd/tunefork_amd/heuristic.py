"""What cannot work on CDNA, what is unlikely to, and what to try first."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

import attrs

from tunefork import Config, Device, Heuristic, Problem

from .architectures import ARCHITECTURES, MAX_THREADS, REGISTERS, SIMDS, WAVE, Architecture
from .suggestions import starting_points
from .tiles import Tiling, is_size

# What Triton's AMD backend takes for an option that is left out.
_DEFAULTS = {
    "num_warps": 4,
    "num_stages": 2,
    "num_ctas": 1,
    "waves_per_eu": 0,
    "matrix_instr_nonkdim": 0,
    "kpack": 1,
}


@attrs.frozen
class Cdna(Heuristic):
    """For AMD Instinct GPUs: rejects what Triton cannot launch, and defers what would overflow LDS or spill."""

    device = "amd"

    def priority(self, device: Device) -> int | None:
        return 100 if device.vendor == "amd" and device.arch in ARCHITECTURES else None

    def applies(self, problem: Problem) -> bool:
        return problem.device.arch in ARCHITECTURES

    def suggest(self, problem: Problem) -> Iterator[Config]:
        if (tiling := Tiling.of(problem)) is not None:
            points = dict.fromkeys(starting_points(problem, tiling, ARCHITECTURES[problem.device.arch]))
            yield from (config for config in points if config in problem.space and not self.defer(problem, config))

    def reject(self, problem: Problem, config: Config) -> str | None:
        # Any other function may mean something else by these names, and the interpreter ignores them.
        if (triton := _triton_version(problem.adapter.toolchain(problem.fn))) is None:
            return None
        settings, arch = _settings(problem, config), problem.device.arch
        if (reason := _impossible_block(settings["num_warps"])) is not None:
            return reason
        if settings.get("maxnreg") is not None and "maxnreg" not in problem.parameters:
            return "maxnreg is for NVIDIA GPUs: on AMD, waves_per_eu limits registers"
        if triton >= (3, 6) and is_size(settings["num_ctas"]) and settings["num_ctas"] > 1:
            return f"{arch} has no clusters, so num_ctas must be 1"
        if triton == (3, 4) and settings["kpack"] != 1 and not ARCHITECTURES[arch].takes_kpack:
            return f"Triton 3.4 takes only kpack=1 on {arch}"
        return None

    def defer(self, problem: Problem, config: Config) -> bool:
        settings, architecture = _settings(problem, config), ARCHITECTURES[problem.device.arch]
        if _impossible_block(settings["num_warps"]) or _has_odd_options(settings, architecture):
            return True
        if (tiling := Tiling.of(problem)) is None or (tile := tiling.tile(settings)) is None:
            return False
        waves = max(settings["waves_per_eu"], -(-tile.warps // SIMDS))
        return (
            tile.lds_bytes > (problem.device.shared_bytes or architecture.lds_bytes)
            or tile.registers > REGISTERS / waves
            or tile.wastes_matrix_cores(settings["matrix_instr_nonkdim"])
        )


def _settings(problem: Problem, config: Config) -> dict[str, Any]:
    given = {**problem.kwargs, **config}
    return {**_DEFAULTS, **{name: value for name, value in given.items() if value is not None}}


@functools.cache
def _triton_version(toolchain: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"triton (\d+)\.(\d+)\S*", toolchain)
    return None if match is None else (int(match[1]), int(match[2]))


def _impossible_block(warps: Any) -> str | None:
    if type(warps) is not int:
        return None
    if warps < 1 or warps.bit_count() != 1:
        return f"num_warps={warps} is not a power of two"
    if warps * WAVE > MAX_THREADS:
        return f"{warps} waves of {WAVE} are {warps * WAVE} threads, and a block has at most {MAX_THREADS}"
    return None


def _has_odd_options(settings: dict[str, Any], architecture: Architecture) -> bool:
    """None of these is sure to fail: that depends on Triton's version, and on whether the kernel has a dot."""
    return (
        settings["num_ctas"] != 1
        or settings["waves_per_eu"] not in range(architecture.max_waves_per_eu + 1)
        # With another size, a dot does without the matrix cores.
        or settings["matrix_instr_nonkdim"] not in (0, 16, 32)
        # Where Triton overrides kpack, the binary is that of kpack=1.
        or settings["kpack"] not in ((1, 2) if architecture.takes_kpack else (1,))
    )
