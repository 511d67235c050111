"""What is known of a Helion kernel's configs before any is tried."""

from __future__ import annotations

import math
from collections.abc import Iterable

import attrs

from tunefork import Config, Heuristic, Problem

from .configs import field_of
from .space import HelionSpace

_WARP = 32
# A thread has 255 registers. Beyond that a tile spills, and takes long to compile.
_MAX_PER_THREAD = 256


@attrs.frozen
class HelionHeuristic(Heuristic):
    """For Helion kernels: suggests Helion's own default and seed configs, and defers tiles that would spill."""

    def applies(self, problem: Problem) -> bool:
        return isinstance(problem.space, HelionSpace)

    def suggest(self, problem: Problem) -> Iterable[Config]:
        assert isinstance(problem.space, HelionSpace)
        return problem.space.starts

    def defer(self, problem: Problem, config: Config) -> bool:
        """A config does not say which sides make a tile, so this takes the two longest."""
        sides = (value for name, value in config.items() if field_of(name) in ("block_sizes", "reduction_loops"))
        tile = math.prod(sorted(side for side in sides if isinstance(side, int))[-2:])
        return bool(tile > _MAX_PER_THREAD * _WARP * config.get("num_warps", 4))
