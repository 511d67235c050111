"""Turns each launch of a jitted function into a `Sighting`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tunefork import Device, Launch
from tunefork.kit import Sighting, is_array

from ..internals import autotuner, jit
from ..internals.build_key import BuildKey
from ..internals.front_end import FrontEnd
from ..internals.intercept import intercepted
from ..launches import bare_launch, written_by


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
            named = {**dict(zip(kernel.arg_names, args, strict=False)), **kwargs}
            lower = functools.partial(self._lower, kernel, args, kwargs, grid, named)
            options = {name: value for name, value in kwargs.items() if name not in kernel.arg_names}
            writes, name = functools.partial(self._writes, kernel, args, kwargs), kernel.fn.__name__
            return hear(Sighting(name=name, run=run, lower=lower, options=options, is_needed=is_needed, writes=writes))

        with intercepted(on_launch, dry):
            yield

    def _lower(
        self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Any, named: Mapping[str, Any]
    ) -> tuple[Launch, str]:
        build_key, front_end = self._build_key.get(), self._front_end(kernel)
        lowered = front_end.lower(args, kwargs)
        if callable(grid):
            grid = grid({**autotuner.defaults(kernel), **named})
        return bare_launch(lowered.unit, lowered.ir, build_key, front_end.variables), _text((grid, lowered.arguments))

    def _writes(self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any] | None:
        lowered = self._front_end(kernel).lower(args, kwargs)
        return written_by(lowered.unit, lowered.ir, lowered.arguments, jit.target_of(self._device))

    def _front_end(self, kernel: Any) -> FrontEnd:
        if id(kernel) not in self._front_ends:  # It holds the kernel, so the id stays that kernel's.
            self._front_ends[id(kernel)] = FrontEnd(kernel, jit.target_of(self._device))
        return self._front_ends[id(kernel)]


def _text(value: Any) -> str:
    """A grid or a run-time argument, without what tensors hold or where they lie."""
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_text, value))})"
    if is_array(value):
        return f"{value.dtype} {tuple(value.shape)} {value.stride()}"
    return _text(list(vars(value).values())) if dataclasses.is_dataclass(value) else repr(value)
