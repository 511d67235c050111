"""A kernel's grid function. Besides giving the grid, it may fill an argument for the config at hand."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from tunefork import Problem
from tunefork.kit import Failure

from .internals import autotuner
from .internals.tensors import version_of

# The grid is tried for so many configs, to see whether it writes.
_TRIED_CONFIGS = 64
# PyTorch counts its own writes to a tensor. One of up to so many elements is compared as well, which shows any write.
_COMPARED_ELEMENTS = 1 << 16


class Grid:
    """The grid of a call, for launches on copies of its arguments.

    A grid function often reaches an argument through its closure, and then writes the caller's own tensor. What it
    writes there is moved to the copy.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._defaults = autotuner.defaults(autotuner.layers(problem.fn)[-1])
        self._originals = dict(_tensors(problem.arguments))
        self._saved: dict[str, Any] = {}
        if callable(problem.grid):
            self._find_written()

    @property
    def writes(self) -> bool:
        return bool(self._saved)

    def __call__(self, meta: Mapping[str, Any]) -> Any:
        """The grid function, as Triton calls it."""
        try:
            return self._problem.grid(meta) if callable(self._problem.grid) else self._problem.grid
        finally:
            copies = dict(_tensors(meta)) if self._saved else {}
            for name, saved in self._saved.items():
                original = self._originals[name]
                if copies[name].data_ptr() != original.data_ptr() and not _same(original, saved):
                    copies[name].data.copy_(original.data)
                    original.data.copy_(saved)

    def evaluate(
        self, config: Mapping[str, Any], arguments: Mapping[str, Any]
    ) -> tuple[dict[str, Any], tuple[int, ...]]:
        """The config with what the kernel's heuristics add to it, and its grid in three dimensions."""
        added = dict(config)
        for name, rule in autotuner.rules(self._problem.fn):
            added[name] = rule({**arguments, **added})
        try:
            grid = self({**self._defaults, **arguments, **added})
        except Exception as error:
            raise Failure("launch_error", f"the grid function raised {type(error).__name__}: {error}") from None
        if not isinstance(grid, tuple | list) or not 1 <= len(grid) <= 3:
            raise ValueError(f"the grid must be a tuple of one to three numbers, not {grid!r}")
        return added, (*map(operator.index, grid), 1, 1)[:3]

    def _find_written(self) -> None:
        originals = self._originals
        versions = {name: version_of(tensor) for name, tensor in originals.items()}
        before = {name: each.data.clone() for name, each in originals.items() if each.numel() <= _COMPARED_ELEMENTS}
        written: set[str] = set()
        configs = list(islice(self._problem.space, _TRIED_CONFIGS))
        for batch in (configs[:1], configs[1:]):
            for config in batch:
                with contextlib.suppress(Exception):  # The config's trial meets the same error.
                    self.evaluate(config, self._problem.arguments)
            written.update(name for name, saved in before.items() if not _same(originals[name], saved))
        written.update(name for name, tensor in originals.items() if version_of(tensor) != versions[name])
        for name in written & before.keys():
            originals[name].data.copy_(before[name])
        self._saved = {name: originals[name].data.clone() for name in written}


def _tensors(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, tuple):
            yield from _tensors({f"{name}[{index}]": item for index, item in enumerate(value)})
        elif hasattr(tensor := getattr(value, "base", value), "untyped_storage"):
            yield name, tensor


def _same(first: Any, second: Any) -> bool:
    """Byte for byte, so that a NaN equals itself."""
    import torch

    return bool(torch.equal(*(each.data.reshape(-1).contiguous().view(torch.uint8) for each in (first, second))))
