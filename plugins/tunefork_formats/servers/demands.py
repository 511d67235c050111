"""Turns configs into rows that a server runs just as they were timed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from tunefork import Result

from ..writing import warn

TILES = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M")
OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_SWITCHES = ("USE_TMA", "SWAP_AB")
# What a kernel does where a row does not have that name.
PLAIN = {"SPLIT_K": 1, "USE_TMA": False, "SWAP_AB": False}


class Unfit(Exception):
    """A result has no place in a server's file."""


@attrs.frozen
class Step:
    """A condition on BLOCK_SIZE_K, the step along K, which a kernel with quantised weights sets."""

    holds: Callable[[int], bool]
    text: str

    @classmethod
    def dividing(cls, size: int) -> Step:
        """For a kernel that reads one scale for each step, so that a step must not cross a block."""
        return cls(lambda step: size % step == 0, f"divides {size}")

    @classmethod
    def multiple_of(cls, size: int) -> Step:
        return cls(lambda step: step % size == 0, f"is a multiple of {size}")


@attrs.frozen(kw_only=True)
class Demands:
    """What one kernel of a server takes from a row. It is handed the whole row, and raises on any other name."""

    needed: tuple[str, ...] = TILES
    optional: tuple[str, ...] = OPTIONS
    step: Step | None = None

    def rows(self, result: Result) -> list[dict[str, Any]]:
        """A row for each config that the server can run, best first."""
        configs = [trial.config for trial in result.ranked]
        configs = [each for each in configs if all(_is_size(each.get(name)) for name in self.needed)]
        if not configs:
            raise Unfit(f"it needs the tunables {', '.join(self.needed)}")
        if self.step is not None:
            configs = [each for each in configs if self.step.holds(each["BLOCK_SIZE_K"])]
            if not configs:
                raise Unfit(f"no config that was tried has a BLOCK_SIZE_K that {self.step.text}")
        # Tiles that won with a variant which the server lacks need not be good without it.
        configs = [each for each in configs if not PLAIN.keys() & self._lost(each)] or configs
        if lost := self._lost(configs[0]):
            warn(f"the server's kernel has no {', '.join(lost)}, so the file for {result.name} leaves that out")
        return list(map(self._row, configs))

    def _row(self, config: Mapping[str, Any]) -> dict[str, Any]:
        row: dict[str, Any] = {}
        for name in self.needed + self.optional:
            value = config.get(name)
            if name in _SWITCHES and value in (True, False):
                row[name] = bool(value)
            elif type(value) is int:
                row[name] = value
        return row

    def _lost(self, config: Mapping[str, Any]) -> list[str]:
        """The names that a row lacks, and that the server would run with another value."""
        row = self._row(config)
        return [name for name, value in config.items() if name not in row and value not in (None, PLAIN.get(name))]


def _is_size(value: object) -> bool:
    return type(value) is int and value > 0
