"""A kernel's grid function. Besides giving the grid, it may fill an argument for the config at hand."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from tunefork import Problem
from tunefork.kit import Failure

from ..internals import autotuner

# The grid is tried for so many configs, to see whether it writes.
_TRIED_CONFIGS = 64
# A write from outside PyTorch shows only in a comparison, which is made for tensors of up to so many elements.
_COMPARED_ELEMENTS = 1 << 16


class Grid:
    """The grid of a call, for launches on copies of its arguments.

    A grid function often reaches an argument through its closure, and then writes the caller's own tensor. While
    it runs, such a tensor holds what its copy does. The copy then gets what was written, and the tensor is put back.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._defaults = autotuner.defaults(autotuner.layers(problem.fn)[-1])
        self._originals = dict(named_tensors(problem.arguments))
        self._saved: dict[str, Any] = {}
        self.remembers = False
        """Whether it skips a write that it believes done. What it writes must then stay."""
        self.may_use_device = callable(problem.grid) or any(autotuner.rules(problem.fn))
        """Whether it or the kernel's heuristics may work on tensors, as `lengths.max().item()` does."""
        if callable(problem.grid) and self._originals:
            self._find_written()

    @property
    def writes(self) -> bool:
        return bool(self._saved)

    def __call__(self, meta: Mapping[str, Any]) -> Any:
        """The grid function, as Triton calls it."""
        if not callable(self._problem.grid):
            return self._problem.grid
        if not self._saved:
            return self._problem.grid(meta)
        originals, copies = self._originals, dict(named_tensors(meta))
        names = [
            name for name in self._saved if name in copies and copies[name].data_ptr() != originals[name].data_ptr()
        ]
        borrowed = [] if self.remembers else names
        try:
            for name in borrowed:
                assign(originals[name], copies[name])
            before = {name: originals[name].data.clone() for name in names}
            grid = self._problem.grid(meta)
            for name in names:
                if not same_bytes(originals[name], before[name]):
                    assign(copies[name], originals[name])
            # A size may be an element of a tensor that is about to be put back.
            return tuple(map(operator.index, grid)) if isinstance(grid, tuple | list) else grid
        finally:
            for name in borrowed:
                assign(originals[name], self._saved[name])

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
        """Call the grid for some configs, keep what it writes as that was before, and put it back if that is safe."""
        from ..internals.tensors import BeforeWrites

        originals, saved = self._originals, {}

        def save(tensor: Any) -> None:
            for name, original in originals.items():
                if name not in saved and _may_overlap(original, tensor):
                    saved[name] = original.data.clone()

        # With other threads about, a change may be theirs.
        is_alone = all(each is threading.current_thread() or "tunefork-" in each.name for each in threading.enumerate())
        small = {name: each for name, each in originals.items() if is_alone and each.numel() <= _COMPARED_ELEMENTS}
        before = {name: tensor.data.clone() for name, tensor in small.items()}
        configs = list(islice(self._problem.space, _TRIED_CONFIGS))
        changed: set[str] = set()
        watch = BeforeWrites(save)
        for batch in (configs[:1], configs[1:]):
            with watch:
                self._rehearse(batch)
            changed.update(name for name in before if not same_bytes(originals[name], before[name]))
        self.may_use_device = watch.has_seen_any
        self._saved = {**saved, **{name: before[name] for name in changed}}
        if not self._saved:
            return
        self.remembers = self._skips_a_repeat(configs, self._saved) or any(map(self._skips_its_second_call, configs))
        if not self.remembers:
            self._put(self._saved)

    def _skips_its_second_call(self, config: Mapping[str, Any]) -> bool:
        start = self._contents()
        self._rehearse([config])
        return self._skips_a_repeat([config], start)

    def _skips_a_repeat(self, configs: Sequence[Mapping[str, Any]], start: Mapping[str, Any]) -> bool:
        """Whether the calls just made, when undone and repeated, leave alone a tensor that they had changed."""
        end = self._contents()
        self._put(start)
        self._rehearse(configs)
        skipped = any(same_bytes(self._originals[n], old) and not same_bytes(end[n], old) for n, old in start.items())
        self._put(end)
        return skipped

    def _rehearse(self, configs: Sequence[Mapping[str, Any]]) -> None:
        for config in configs:
            with contextlib.suppress(Exception):  # The config's trial meets the same error.
                self.evaluate(config, self._problem.arguments)

    def _contents(self) -> dict[str, Any]:
        return {name: self._originals[name].data.clone() for name in self._saved}

    def _put(self, contents: Mapping[str, Any]) -> None:
        for name, content in contents.items():
            if not same_bytes(self._originals[name], content):
                assign(self._originals[name], content)


def named_tensors(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, tuple):
            yield from named_tensors({f"{name}[{index}]": item for index, item in enumerate(value)})
        elif hasattr(tensor := getattr(value, "base", value), "untyped_storage"):
            yield name, tensor


def _may_overlap(first: Any, second: Any) -> bool:
    def end(tensor: Any) -> int:
        last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return int(tensor.data_ptr() + (last + 1) * tensor.element_size())

    shares_storage = first.untyped_storage() is second.untyped_storage()
    return bool(shares_storage and first.data_ptr() < end(second) and second.data_ptr() < end(first))


def each_once(tensor: Any) -> Any:
    """A tensor's memory, without the repeats of an expanded one. It can be written even if inference mode made it."""
    return tensor.data[tuple(slice(None if stride else 1) for stride in tensor.stride())].data


def assign(target: Any, source: Any) -> None:
    """Copy the elements, also to an expanded tensor, which `copy_` refuses."""
    memory = each_once(target)
    memory.copy_(source.data[tuple(map(slice, memory.shape))])


def bytes_of(tensor: Any) -> Any:
    import torch

    flat = tensor.data.reshape(-1)
    return (flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)).view(torch.uint8)


def same_bytes(first: Any, second: Any) -> bool:
    """Byte for byte, so that a NaN equals itself. They are compared where the second is."""
    return bool(bytes_of(first.data.to(second.device)).equal(bytes_of(second)))
