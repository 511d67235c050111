"""Brings the runs of a `HostBench` before the judge. They have no arena, so all their outputs are values."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tunefork._model.arrays import dtype_name
from tunefork._model.config import Config
from tunefork._model.problem import Problem

from ..arguments.copies import Copies, marked_elements
from ..arguments.packed_call import Arguments
from .checker import Checker
from .compare import Expected, is_numeric_array
from .data import distinct
from .observer import Candidate, Change, Observer, Run, positions, wanted_outputs
from .outputs import COMPARABLE, RETURN, Trace
from .tolerance import Tolerance, rtol_of

Call = Callable[[Sequence[Any], Mapping[str, Any]], Any]
"""Runs something on (args, kwargs), and gives its return value."""

_EXACT = Tolerance(rtol=0.0)
# Poison that fits every type of integer.
_ODD_NUMBER = 0x55


class HostObserver(Observer):
    """Observes calls on the copies that `fresh_call` gives. A `HostBench` makes one at its first check.

    The judge gets arrays as nested lists, so that any library's will do and torch is not imported. Only the user's own
    `check` function gets them as they are.
    """

    def __init__(self, problem: Problem, fresh_call: Callable[[], Arguments]) -> None:
        self._fresh_call, self._positions = fresh_call, positions(problem)
        self._changed: dict[str, Any] = {}
        self._poisoned: set[str] = set()
        self._originals = {
            name: Expected(_as_lists(value))
            for name, value in problem.arguments.items()
            if hasattr(value, "tolist") or isinstance(value, (tuple, *COMPARABLE))
        }
        wanted = wanted_outputs(problem, self._originals)
        super().__init__(problem, Copies.of_nothing(), [*wanted, RETURN] if wanted else None)
        # What a board computes in is not known. If no argument says, it is taken for float32.
        self._tolerance = Tolerance.of(problem.check, [problem.dtype if rtol_of(problem.dtype) else "float32"])

    def make_checker(self) -> Checker:
        """The checker of this problem. If there is a reference, it runs now."""
        reference: Any = self.problem.reference
        return Checker(self, lambda: self._outputs(lambda args, kwargs: reference(*args, **kwargs)))

    def candidate(self, config: Config, call: Call) -> Candidate:
        position = self._positions.setdefault(config, len(self._positions))
        return Candidate(
            config, lambda: Run(self._outputs(call), None), lambda known: None, self._tolerance, lambda: position
        )

    @functools.cached_property
    def dtypes(self) -> Mapping[str, str]:
        arrays = {name: value for name, value in self.problem.arguments.items() if is_numeric_array(value)}
        return {name: dtype_name(each.dtype) for name, each in arrays.items() if each.shape and all(each.shape)}

    def run(self, candidate: Candidate, known: Mapping[Trace, object], also_poison: tuple[str, ...] = ()) -> Run:
        self._running = candidate.config
        self._poisoned = (self.copies.poisoned - self._changed.keys()) | {*also_poison}
        try:
            return candidate.launch()
        finally:
            self._poisoned = set()

    def find_written(
        self, candidate: Candidate, floats: Sequence[str], integers: Sequence[str], everywhere: bool
    ) -> list[str]:
        marks = {name: functools.partial(_mark, index, everywhere) for index, name in enumerate(floats)}
        # An array that refuses a mark cannot be written to by a config either.
        with contextlib.suppress(TypeError, ValueError), self.altered(marks):
            outputs = self.run(candidate, {}).values
            return [name for name in (*floats, *integers) if name in outputs]
        return []

    def original(self, name: str) -> Any:
        return self._changed[name] if name in self._changed else self.problem.arguments[name]

    def untouched(self, name: str) -> Any:
        return self._for_judge(self._changed[name] if name in self._changed else super().untouched(name))

    @contextlib.contextmanager
    def _altered(self, changes: Mapping[str, Change]) -> Iterator[None]:
        before = self._changed, self._originals
        changed = {name: copy.deepcopy(self.original(name)) for name in changes}
        for name, change in changes.items():
            change(changed[name])
        self._changed = {**self._changed, **changed}
        self._originals = {**self._originals, **{name: Expected(_as_lists(value)) for name, value in changed.items()}}
        try:
            yield
        finally:
            self._changed, self._originals = before

    def _outputs(self, call: Call) -> dict[str, Any]:
        """Run on fresh copies. Gives the return value, and the arrays and containers that the call changed."""
        args, kwargs = self._fresh_call()
        named = dict(zip(self.problem.arguments, [*args, *kwargs.values()], strict=True))
        poison = {name: math.nan if rtol_of(self.dtypes[name]) else _ODD_NUMBER for name in self._poisoned}
        for name, content in {**{name: distinct(each) for name, each in self._changed.items()}, **poison}.items():
            distinct(named[name])[...] = content
        returned = call(args, kwargs)
        outputs = {}
        for name, value in named.items():
            if name in poison or (name in self._originals and self._originals[name].mismatch(_as_lists(value), _EXACT)):
                outputs[name] = self._for_judge(value)
        if poison.keys() <= self.copies.poisoned:  # What follows from poison in an input shows no output.
            self.note_writes(outputs.keys() - poison.keys())
        if returned is not None:
            outputs[RETURN] = self._for_judge(returned)
        return outputs

    def _for_judge(self, value: Any) -> Any:
        return value if self._tolerance.custom is not None else _as_lists(value)


def _mark(index: int, everywhere: bool, array: Any) -> None:
    """Move two elements a little, and `everywhere` all of them by less, in a way that differs by `index`."""
    values, share = distinct(array), (1 + index % 3) / 16
    if everywhere:
        values[...] = values * (1 - share / 32)
    for at in marked_elements(values.shape, index):
        old = float(values[at])
        values[at] = old * (1 - share) if old and math.isfinite(old) else share


def _as_lists(value: Any) -> Any:
    """The value with each array in it turned into nested lists."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _as_lists(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_as_lists, value))
    if isinstance(value, list):
        return list(map(_as_lists, value))
    return value
