"""Turns each launch of a jitted function into a `Sighting`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tunefork import Device, Launch
from tunefork.kit import Sighting

from ..internals import autotuner, jit
from ..internals.build_key import BuildKey
from ..internals.front_end import FrontEnd
from ..internals.intercept import intercepted
from ..launches import bare_launch


class Sightings:
    """The launches of one worker. It keeps a front end for each kernel, so that configs share their IR."""

    def __init__(self, device: Device) -> None:
        self._device, self._build_key = device, BuildKey()
        self._front_ends: dict[int, FrontEnd] = {}

    @contextlib.contextmanager
    def watching(self, hear: Callable[[Sighting], Any], dry: bool) -> Iterator[None]:
        def on_launch(
            kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any, run: Any, is_needed: bool
        ) -> Any:
            lower = functools.partial(self._lower, kernel, args, kwargs, grid)
            return hear(Sighting(name=kernel.fn.__name__, run=run, lower=lower, is_needed=is_needed))

        with intercepted(on_launch, dry):
            yield

    def _lower(self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any) -> tuple[Launch, object]:
        build_key = self._build_key.get()
        if id(kernel) not in self._front_ends:  # It holds the kernel, so the id stays that kernel's.
            self._front_ends[id(kernel)] = FrontEnd(kernel, jit.target_of(self._device))
        front_end = self._front_ends[id(kernel)]
        lowered = front_end.lower(args, kwargs)
        if callable(grid):
            grid = grid({**autotuner.defaults(kernel), **dict(zip(kernel.arg_names, args, strict=False)), **kwargs})
        return bare_launch(lowered.unit, lowered.ir, build_key, front_end.variables), (grid, lowered.arguments)
