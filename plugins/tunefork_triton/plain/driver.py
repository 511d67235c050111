"""What a kernel with no autotuner does for a launch that is not in its cache."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from tunefork import UsageError
from tunefork.kit import Override, in_boundary, slices, why_untunable

from ..internals import jit
from ..internals.plain_cache import Made, PlainCache, Sorting
from .choices import Choices, Decision
from .tuner import LaunchTuner
from .written import Written


class PlainDriver:
    """tunefork's side of one such kernel. It is kept on the kernel, for as long as the settings stay the same."""

    def __init__(self, kernel: Any, override: Override | None) -> None:
        self._kernel, self._tuner = kernel, LaunchTuner(kernel, override)
        self._cache = PlainCache(kernel, self._launch_untraced)
        self._choices = Choices(self._tuner, self._cache.clear)
        self._mode, self._widen, self._is_strict = self._settings()
        self.launch: Callable[..., Any] | None = None if self._mode == "off" else self._cache.launch
        """`kernel[grid](...)`, with the grid first."""

    def is_outdated(self, override: Override | None) -> bool:
        return override is not self._tuner.override or self._settings() != (self._mode, self._widen, self._is_strict)

    def _settings(self) -> tuple[str, bool, bool]:
        return self._tuner.mode, self._tuner.widen, self._tuner.is_strict

    def _launch_untraced(self, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """After a graph break, Dynamo would try to compile each function that runs."""
        return (self._without_dynamo if "torch._dynamo" in sys.modules else self._launch)(grid, args, kwargs)

    @functools.cached_property
    def _without_dynamo(self) -> Any:
        return sys.modules["torch"].compiler.disable(self._launch)

    def _launch(self, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if slices.wanted:
            self._tuner.give_slice()
        if (written := self._read(grid, args, kwargs)) is None:
            return self._kernel.run(*args, grid=grid, warmup=False, **kwargs)
        made, leeway = self._make(written, self._choices.decide(written)), written.leeway
        sorting = Sorting(
            sizes=leeway.sizes,
            exact=(*leeway.exact, *(leeway.bounds if self._is_strict else ())),
            tensors=tuple(written.aliases),
            counts_programs=leeway.counts_programs,
        )
        self._cache.remember(grid, written.finished_grid, args, kwargs, sorting, made)
        return made.returned

    def _read(self, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Written | None:
        """None for a launch that is not the program's own, has no data, or is amiss. Triton deals with it."""
        if in_boundary() or getattr(self._kernel, "pre_run_hooks", None) or why_untunable(args, kwargs):
            return None
        try:
            written = self._tuner.reader.read(args, kwargs, grid, self._widen)
            hash(tuple(written.key().values()))
        except UsageError:
            raise
        except Exception:
            return None
        return written

    def _make(self, written: Written, decision: Decision) -> Made:
        kernel, tuner = self._kernel, self._tuner
        args, kwargs = written.by_keyword() if decision.config else (written.args, written.kwargs)
        kwargs, replaced = {**kwargs, **decision.config}, written.replaced_by(decision.config)
        grid, read = written.finished_grid, set[str]()
        if (function := tuner.grid_function(written) if replaced else None) is not None:
            grid = tuple(function(jit.Watched({**written.named, **replaced}, read)))
        tuner.await_binary(args, kwargs)
        returned = binary = kernel.run(*args, grid=grid, warmup=False, **kwargs)
        if decision.holds_while is None:
            tuner.note_binary(binary, args, kwargs)
        if replaced and not jit.is_interpreted(kernel):
            # A program may launch what it gets back by itself, with a grid and at sizes that suit the written values.
            returned = kernel.run(*written.args, grid=None, warmup=True, **written.kwargs)
            _ = returned.run  # This loads it, as a launch would have.
        return Made(
            binary=binary,
            returned=returned,
            replaced=replaced,
            own_grid=None if function is written.grid else function,
            followed=frozenset(read & replaced.keys()),
            by_shapes=decision.by_shapes,
            holds_while=decision.holds_while,
        )
