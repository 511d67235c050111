"""Launches one binary in the program's own process, on the stream that the program is using."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from ..compiling.bundles import cubin_to_launch
from ..compiling.source import Source
from ..compiling.unit import Unit
from . import arrays
from .driver import card_at
from .geometry import Rule
from .packing import Packer


class Launcher:
    """One config of a kernel, for all calls whose arguments are of the same kinds. The kernel keeps it.

    Making one compiles, loads and checks, with one call's `arguments`. It holds none of them. `fixed` has the values
    that no such call gives: the config, and the kernel's own constants.
    """

    def __init__(
        self,
        source: Source,
        unit: Unit,
        rules: Sequence[Rule],
        parameters: Sequence[str],
        fixed: Mapping[str, Any],
        arguments: Mapping[str, Any],
    ) -> None:
        self._parameters, self._fixed = parameters, dict(fixed)
        kernel, values = unit.expression, {**fixed, **arguments}
        index, self._stream = arrays.card_and_stream(kernel, arguments)
        card = card_at(index)
        cubin = cubin_to_launch(source, unit, card.arch)
        self._packer = Packer(kernel, parameters, cubin.types, [values[name] for name in parameters])
        varying = arguments.keys() & parameters
        self._grid, self._block, self._shared = (rule.bind(values, varying) for rule in rules)
        self._function = card.load(cubin)
        self._lock = threading.Lock()  # Other threads run while the driver reads the packer's memory.

    def check(self, arguments: Mapping[str, Any]) -> None:
        """Raise what a launch would raise before it reaches the driver."""
        values = {**self._fixed, **arguments}
        self._grid(values)
        self._function.prepare(self._block(values), *self._shared(values))
        with self._lock:
            self._packer.pack([values[name] for name in self._parameters])

    def __call__(self, arguments: Mapping[str, Any]) -> None:
        values = {**self._fixed, **arguments}
        grid, block, (shared,) = self._grid(values), self._block(values), self._shared(values)
        self._function.prepare(block, shared)
        with self._lock:
            self._packer.pack([values[name] for name in self._parameters])
            self._function.launch(grid, block, shared, self._stream(), self._packer.pointers)
