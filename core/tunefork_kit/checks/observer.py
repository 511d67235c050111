"""Runs a candidate from fresh memory, and says what it produced."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from tunefork._errors import UsageError
from tunefork._model.config import Config
from tunefork._model.problem import Problem

from ..arguments.copies import Copies, is_beyond
from ..failure import Failure
from .compare import Expected
from .outputs import COMPARABLE, RETURN, Trace
from .tolerance import Tolerance


@attrs.frozen
class Run:
    """What one launch gave, apart from what it left in the arena."""

    values: Mapping[str, Any]
    """The outputs that are not in the copies."""
    trace: Trace | None
    """Runs with equal traces did the same, bit for bit, to inputs, outputs and guards."""


@attrs.frozen
class Candidate:
    """A config as the judge sees it: the ways to run it, and its tolerance. A bench makes one for each check."""

    config: Config
    launch: Callable[[], Run]
    repeat: Callable[[Mapping[Trace, object]], Run | None]
    """Runs it from the start of the last of some known traces, if the worker can restore that by itself."""
    tolerance: Tolerance
    find_position: Callable[[], int]
    set_up: Callable[[], None] | None = None
    """Runs the user's hooks for it, if there are any, and no launch."""

    @property
    def position(self) -> int:
        """Its place in the user's order, or that of an earlier duplicate. The first is what runs with no tuner."""
        return self.find_position()


Change = Callable[[Any], object]
"""Writes other values into an array."""


class Observer:
    """Runs candidates from restored copies, and collects the `wanted` outputs, or for None all. A run has one."""

    def __init__(self, problem: Problem, copies: Copies, wanted: list[str] | None) -> None:
        self.problem, self.copies, self.wanted = problem, copies, wanted
        self.written_blocks: set[int] = set()
        self._writes: dict[Config | None, set[str]] = {}
        self._running: Config | None = None

    @property
    def written(self) -> set[str]:
        """The arrays that some run has changed, wanted or not."""
        return set().union(*self._writes.values())

    def note_writes(self, names: Iterable[str]) -> None:
        """The config that ran last writes these arrays."""
        self._writes = {**self._writes, self._running: {*self._writes.get(self._running, ()), *names}}

    def forget_writes_but(self, candidates: Iterable[Candidate]) -> None:
        """What a wrong config writes says nothing of which arrays are outputs."""
        self._writes = {each.config: self._writes.get(each.config, set()) for each in candidates}

    @functools.cached_property
    def dtypes(self) -> Mapping[str, str]:
        """The types of the arrays that `altered` can change, by name."""
        return {name: slot.dtype for name, slot in self.copies.slots.items() if slot.kind != "address"}

    def original(self, name: str) -> Any:
        """One of those arrays, as runs find it."""
        return self.copies.original(name)

    @contextlib.contextmanager
    def altered(self, changes: Mapping[str, Change]) -> Iterator[None]:
        """In the block, runs and the reference find other values in some arrays. What they write is then forgotten."""
        before, self.written_blocks = (self._writes, self.written_blocks), set(self.written_blocks)
        try:
            with self._altered(changes):
                yield
        finally:
            self._writes, self.written_blocks = before

    def _altered(self, changes: Mapping[str, Change]) -> contextlib.AbstractContextManager[None]:
        return self.copies.altered(changes)

    def observe(self, candidate: Candidate, also_poison: tuple[str, ...] = ()) -> dict[str, Any]:
        """Its outputs by name. The arrays among them last only until the next run."""
        return self.outputs_of(self.run(candidate, {}, also_poison), bool(also_poison))

    def run(self, candidate: Candidate, known: Mapping[Trace, object], also_poison: tuple[str, ...] = ()) -> Run:
        """Follow it with `outputs_of`, unless its trace is among the `known`."""
        self._running = candidate.config
        try:
            if known and (run := candidate.repeat(known)) is not None:
                return run
            self.copies.restore(also_poison)
            return candidate.launch()
        except BaseException:
            self.copies.overrun()
            raise

    def after_set_up(self, candidate: Candidate, name: str, also_poison: tuple[str, ...] = ()) -> Any:
        """What one of the arrays holds when only the config's hooks have run. It lasts until the next run."""
        self.copies.restore(also_poison)
        if candidate.set_up is not None:
            candidate.set_up()
        return self.copies.view(self.copies.slots[name])

    def is_set_up_by(self, candidate: Candidate, name: str) -> bool:
        """Whether the config's hooks write to an array, even if they put there what it holds."""
        self.after_set_up(candidate, name, (name,))
        return not self.copies.is_all_poison(name)

    def find_written(
        self, candidate: Candidate, floats: Sequence[str], integers: Sequence[str], everywhere: bool
    ) -> list[str]:
        """Those of some arrays that it writes to, even if it puts there what they hold. It runs once more.

        The floats get `Copies.mark`. Integers may be indices, and so show only by following the marked inputs.
        """
        self.copies.restore()
        read_marks = self.copies.mark(floats, everywhere)
        integers = [name for name in integers if not self.copies.differs(name)]  # One may be a view of the floats.
        try:
            candidate.launch()
        finally:
            self.copies.overrun()
        moved = list(filter(self.copies.differs, integers))
        return [*read_marks(), *moved]

    def outputs_of(self, run: Run, poisoned: bool = False) -> dict[str, Any]:
        overrun = self.copies.overrun()
        if overrun and self.problem.check is not False:
            raise Failure("wrong", f"it writes out of bounds, {overrun}")
        arrays, blocks = self.copies.written()
        if not poisoned:
            self.written_blocks |= blocks
            self.note_writes(arrays)
        return {name: value for name, value in {**arrays, **run.values}.items() if self.is_wanted(name)}

    def is_wanted(self, name: str) -> bool:
        return self.wanted is None or name in self.wanted or name.rpartition(".")[0] in self.wanted or is_beyond(name)

    def untouched(self, name: str) -> Any:
        """The value of an output that a run did not write."""
        if name in self.copies.slots:
            return self.copies.original(name)
        return False if is_beyond(name) else self.problem.arguments.get(name)

    def start(self, name: str) -> Any:
        """What a run finds in an output that is one of the copies, unless that is poison. Otherwise None."""
        is_copy = name in self.copies.slots and name in self.dtypes
        return self.copies.original(name) if is_copy and name not in self.copies.poisoned else None

    def keep(self, outputs: Mapping[str, Any]) -> dict[str, Expected]:
        """Copies of a run's outputs, to hold other runs to."""
        return {name: Expected(value, self.start(name)) for name, value in outputs.items()}

    def keep_untouched(self, names: Iterable[str]) -> dict[str, Expected]:
        return {name: Expected(self.untouched(name)) for name in names}

    def difference(self, kept: Mapping[str, Expected], outputs: Mapping[str, Any], tolerance: Tolerance) -> str | None:
        for name, expected in kept.items():
            if problem := expected.mismatch(outputs[name] if name in outputs else self.untouched(name), tolerance):
                return f"{spoken(name)} {problem}"
        return None


def spoken(name: str) -> str:
    return "the return value" if name == RETURN else name


def wanted_outputs(problem: Problem, arrays: Iterable[str]) -> list[str] | None:
    """The outputs that `outputs=` names. An argument's name stands for all the arrays inside it."""
    if problem.outputs is None:
        return None
    values = [name for name, value in problem.arguments.items() if isinstance(value, COMPARABLE)]
    known = list(dict.fromkeys([*arrays, *values, RETURN]))
    wanted = []
    for output in problem.outputs:
        found = [name for name in known if f"{name}.".startswith((f"{output}.", f"{output}["))]
        if not found:
            raise UsageError(f"outputs names {output!r}, which is not an output: choose from {', '.join(known)}")
        wanted += found
    return wanted


def positions(problem: Problem) -> dict[Config, int]:
    """The user's order of configs: the default, and then those of a list. Add any other as it is met."""
    listed = [*filter(None, [problem.default]), *(problem.space if problem.space.explicit else ())]
    return {config: position for position, config in enumerate(dict.fromkeys(listed))}
