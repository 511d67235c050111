"""Judges configs against the user's reference: what it wrote, and what it returned."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import attrs

from tunefork._errors import TuneforkError
from tunefork._model.config import Config
from tunefork._model.result import Findings

from ..arguments.copies import is_beyond
from ..failure import NO_ROOM, Failure
from . import data
from .compare import Expected, is_numeric_array
from .observer import Candidate, Observer, spoken
from .outputs import RETURN
from .tolerance import Deviation, Tolerance


class ByReference:
    """The `Truth` of a run that has a reference. `refer` runs that, and gives its outputs.

    A kernel may write to an argument what the reference returns, so this also learns which arguments hold the answer.
    In the first round, a config may change nothing where the reference only rounds an earlier answer anew. The
    `Checker` then goes on to other data.
    """

    def __init__(self, observer: Observer, refer: Callable[[], Mapping[str, Any]], is_first_round: bool) -> None:
        self._is_first_round = is_first_round
        self._observer, self._refer, outputs = observer, refer, refer()
        self._writes = observer.keep(
            {n: value for n, value in outputs.items() if n != RETURN and observer.is_wanted(n)}
        )
        returned = outputs.get(RETURN)
        self._returned = None if returned is None else Expected(returned)
        # The returned values one by one, to look for among a candidate's written arguments.
        self._values = [] if self._returned is None else [self._returned]
        lists_arrays = isinstance(returned, list) and bool(returned) and all(map(is_numeric_array, returned))
        if returned is not None and (isinstance(returned, tuple) or lists_arrays):
            self._values = [Expected(value) for value in returned if value is not None]
        self._values = [value for value in self._values if not value.is_empty]
        self._holders = None if observer.wanted is None else [name for name in observer.wanted if name != RETURN]
        self._covered: set[str] = set()
        self._admitted: dict[Config, Candidate] = {}
        # For each output that the reference says nothing of: who wrote it, and whether they wrote the answer there.
        self._extras: dict[str, dict[Config, bool]] = {}
        self._is_input: dict[str, bool] = {}
        # For each array that the reference gives, by its place in `expected` and its path: each config's error.
        self._deviations: dict[tuple[int, str], dict[Config, Deviation]] = {}
        self._names: dict[int, str] = {}
        self._objections: dict[Config, str] | None = None

    def awaited(self, outputs: Mapping[str, Any]) -> Collection[str]:
        too_few = RETURN not in outputs and len(outputs) < max(1, len(self._values))
        return self._observer.dtypes if too_few else self._writes

    def expect_rewrites(self, names: Collection[str]) -> None:
        """If the reference writes in place, it may have done the same. It runs again on junk, to show that."""
        # It may refuse junk, or there may be no room. Those arrays are then said to be left out.
        with contextlib.suppress(TuneforkError, *NO_ROOM):
            with self._observer.altered(data.changes(names, data.junk)):
                written = [name for name in self._refer() if name in names]
            self._writes.update(self._observer.keep_untouched(written))

    def admit(self, candidate: Candidate, outputs: Mapping[str, Any]) -> bool:
        for expected in self.expected():
            expected.deviations = {}
        covered, holders = self._verify(candidate, outputs)
        learned = bool(holders) and self._holders is None
        self._holders = holders or self._holders
        self._covered |= covered
        self.withdraw(candidate.config)
        self._admitted[candidate.config] = candidate
        self._note_deviations(candidate.config, holders)
        for name in outputs.keys() - covered:
            echo = any(not _mismatch(value, outputs[name], candidate.tolerance) for value in self._values)
            self._extras.setdefault(name, {})[candidate.config] = echo
        self._find_inputs()
        return learned

    def admit_like(self, candidate: Candidate, twin: Config) -> bool:
        self._admitted[candidate.config] = candidate
        for table in self._tables():
            if twin in table:
                table[candidate.config] = table[twin]
        return True

    def withdraw(self, config: Config) -> None:
        self._admitted.pop(config, None)
        for table in self._tables():
            table.pop(config, None)

    def conclude(self) -> None:
        """The reference has said all that it can."""

    def has_suspects(self) -> bool:
        barred = self._inaccurate()
        for table in filter(None, self._deviations.values()):
            best = min(table.values(), key=lambda each: each.worst)
            passed = (config for config in table if config not in barred)
            if any(self._admitted[config].tolerance.is_suspect(table[config], best) for config in passed):
                return True
        return False

    def expected(self) -> list[Expected]:
        return list(dict.fromkeys([*self._writes.values(), *filter(None, [self._returned]), *self._values]))

    def deviation(self, candidate: Candidate, outputs: Mapping[str, Any]) -> str | None:
        try:
            self._verify(candidate, outputs)
        except Failure as failure:
            return failure.message
        return None

    def dissenters(self) -> dict[Config, str]:
        found = self._inaccurate()
        for name, writers in self._extras.items():
            if self._should_be_untouched(name):
                reason = f"it writes {name}, which the reference leaves alone; if it is scratch, name the real outputs="
                found.update(dict.fromkeys(writers, reason))
            elif self._should_hold_the_answer(name):
                reason = f"{name} does not hold the reference's answer, as it does for most configs"
                found.update({config: reason for config in self._admitted if not writers.get(config)})
        return found

    def trusted(self, config: Config) -> bool:
        return config not in self._inaccurate()

    def findings(self) -> Findings:
        unjudged = (
            n for n in sorted(self._extras) if not (self._should_be_untouched(n) or self._should_hold_the_answer(n))
        )
        left_out = tuple(name for name in unjudged if self._extras[name] and name not in self._covered)
        return Findings(
            checked="reference" if self._covered and not self._needs_a_witness() else None,
            left_out=left_out,
            notes=tuple(f"{spoken(name)} was not checked: the reference does not produce it" for name in left_out),
        )

    def _needs_a_witness(self) -> bool:
        """Whether a config that is checked alone errs by so much that only other configs could excuse it."""
        if self._observer.problem.purpose != "check" or len(self._admitted) != 1:
            return False
        ((config, candidate),) = self._admitted.items()
        return any(candidate.tolerance.objection(each[config]) for each in self._deviations.values() if config in each)

    def _tables(self) -> list[dict[Config, Any]]:
        """All that is kept by config. The caller is about to change it."""
        self._objections = None
        return [*self._extras.values(), *self._deviations.values()]

    def _note_deviations(self, config: Config, holders: list[str]) -> None:
        names = {**dict(zip(self._values, holders, strict=False)), **{v: name for name, v in self._writes.items()}}
        for index, expected in enumerate(self.expected()):
            for path, deviation in expected.deviations.items():
                self._names[index] = names.get(expected, RETURN)
                self._deviations.setdefault((index, path), {})[config] = deviation

    def _inaccurate(self) -> dict[Config, str]:
        """The configs that are within the widest limit, but much further off than the most accurate one."""
        if self._objections is None:
            self._objections = {}
            for (index, path), table in self._deviations.items():
                if not table:
                    continue
                best = min(table, key=lambda config: table[config].worst)
                # A config that keeps its values wide shows that nothing need be rounded on the way.
                rounding = self._admitted[best].tolerance.rounding
                for config, deviation in table.items():
                    tolerance = self._admitted[config].tolerance
                    if objection := attrs.evolve(tolerance, rounding=rounding).objection(deviation, table[best]):
                        self._objections[config] = f"{spoken(self._names[index])}{path} {objection}"
        return dict(self._objections)

    def _should_be_untouched(self, name: str) -> bool:
        rare = 2 * len(self._extras[name]) < len(self._admitted)
        return name != RETURN and name not in self._covered and (self._is_input.get(name, False) or rare)

    def _should_hold_the_answer(self, name: str) -> bool:
        return 2 * sum(self._extras[name].values()) > len(self._admitted)

    def _find_inputs(self) -> None:
        """An array that some configs write is scratch, unless poison in it upsets a config that does not."""
        for name, writers in self._extras.items():
            if name in self._is_input or name not in self._observer.dtypes:
                continue
            reader = next((each for config, each in self._admitted.items() if config not in writers), None)
            if reader is not None:
                try:
                    outputs = self._observer.observe(reader, (name,))
                    self._verify(reader, {other: value for other, value in outputs.items() if other != name})
                    self._is_input[name] = False
                except Failure:
                    self._is_input[name] = True

    def _verify(self, candidate: Candidate, outputs: Mapping[str, Any]) -> tuple[set[str], list[str]]:
        """The outputs that match the reference, and of those the arguments that hold its returned values."""
        observer, tolerance, writes = self._observer, candidate.tolerance, self._writes
        for name in outputs:
            if is_beyond(name) and name not in writes:
                raise Failure("wrong", f"it writes out of bounds, in {name}")
        if not writes and self._returned is None:
            # It rewrote what was already there, bit for bit.
            writes = observer.keep_untouched(observer.copies.poisoned)
        problem = observer.difference(writes, outputs, tolerance)
        if writes and not outputs and (problem or not self._is_first_round):
            raise Failure("wrong", f"nothing was written, but the reference writes {', '.join(writes)}")
        if problem:
            raise Failure("wrong", problem)
        if self._returned is None:
            return set(writes), []
        if RETURN in outputs:
            if problem := observer.difference({RETURN: self._returned}, outputs, tolerance):
                raise Failure("wrong", problem)
            return {*writes, RETURN}, []
        if self._holders is None and not outputs:
            # An update in place may change nothing. That passes, unchecked, until some config shows where to look.
            self._match({name: observer.untouched(name) for name in observer.dtypes}, tolerance, written=False)
            return set(), []
        if self._holders is not None:
            outputs = {name: outputs[name] if name in outputs else observer.untouched(name) for name in self._holders}
        holders = self._match(outputs, tolerance, written=True)
        return {*writes, *holders}, holders

    def _match(self, arguments: Mapping[str, Any], tolerance: Tolerance, written: bool) -> list[str]:
        """Find each returned value among the arguments, in order. Scratch buffers between them are skipped."""
        names, matched = iter(arguments), []
        for expected in self._values:
            problem = None
            for name in names:
                if (found := _mismatch(expected, arguments[name], tolerance)) is None:
                    matched.append(name)
                    break
                if written and (problem is None or "has shape" in problem):
                    problem = f"{name} {found}"
            else:
                raise Failure("wrong", problem or "the reference returns a value that was neither returned nor written")
        return matched


def _mismatch(expected: Expected, actual: Any, tolerance: Tolerance) -> str | None:
    """A buffer need only have as many elements as the value that it holds."""
    wanted = expected.value
    if is_numeric_array(actual) and is_numeric_array(wanted) and math.prod(actual.shape) == math.prod(wanted.shape):
        actual = actual.reshape(wanted.shape)
    return expected.mismatch(actual, tolerance)
