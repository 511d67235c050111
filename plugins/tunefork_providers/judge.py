"""Decides whether a candidate's outputs are right: against the reference, or else by a vote."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from tunefork import Config, Findings, Problem, UsageError
from tunefork.kit import Failure, Vote

from .compare import Expected, as_tensor
from .copies import Copies, beyond
from .reference import Reference
from .services import COMPARABLE, RETURN
from .tolerance import Tolerance, rtol_of

# An array is tested for holding a stale answer with this many candidates, as the first ones may be wrong.
_STALE_TESTS = 8
_REFERENCE = Config({"": "the reference"})


@attrs.frozen
class Candidate:
    config: Config
    launch: Callable[[], dict[str, Any]]
    """Runs it once, and returns the outputs that are not in the copies."""
    precision: str | None = None


class Judge:
    def __init__(self, problem: Problem, copies: Copies, wanted: list[str] | None, precision: str | None) -> None:
        self._problem, self._copies, self._wanted = problem, copies, wanted
        self._tolerance = Tolerance.of(problem.check, [precision, *(slot.dtype for slot in copies.slots.values())])
        self._loosest = self._tolerance
        self._reference: Reference | None = None
        self._vote: Vote[Config] = Vote(
            lambda value, kept: kept.mismatch(value, self._loosest) is None, Expected, self._untouched
        )
        self._covered: set[str] = set()
        self._passed: list[Candidate] = []
        self._disproved: dict[Config, str] = {}
        self._stale_tests: Counter[str] = Counter()
        self.written_blocks: set[int] = set()

    def expect(self, outputs: Mapping[str, Any]) -> None:
        """Take the outputs of the reference as the truth."""
        order = None if self._wanted is None else [name for name in self._wanted if name != RETURN]
        chosen = {name: value for name, value in outputs.items() if name == RETURN or self._is_wanted(name)}
        self._reference = Reference(chosen, order)
        self._vote.cast(_REFERENCE, {})

    def inspect(self, candidate: Candidate) -> None:
        outputs = self._observe(candidate)
        if self._problem.check is False:
            return
        self._loosest = self._loosest.including(candidate.precision)
        if suspects := self._stale_suspects(outputs):
            self._poison_stale(candidate, outputs, suspects)
            outputs = self._observe(candidate)
        try:
            self._judge(candidate, outputs)
        except Failure as failure:
            # An answer that is wrong in another way each time points to a race, which is worth saying.
            first = {name: Expected(value) for name, value in outputs.items()}
            with contextlib.suppress(Failure):
                if self._difference(first, self._observe(candidate), candidate):
                    failure = Failure("unstable", f"it varies from run to run, and once {failure.message}")
            raise failure from None
        self._passed.append(candidate)

    def confirm(self, candidate: Candidate, runs: int) -> None:
        """Hold further runs to the truth, or where none is known, to each other."""
        if self._problem.check is False:
            return
        truths = {name: self._vote.truth(name) for name in self._binding()}
        failed = 0
        for _ in range(runs):
            try:
                outputs = self._observe(candidate)
            except Failure as failure:
                if failure.status != "launch_error" or (failed := failed + 1) == runs > 1:
                    raise
                continue
            try:
                self._verify(candidate, outputs)
            except Failure as failure:
                raise Failure("unstable", f"it varies from run to run, and once {failure.message}") from None
            if not truths and not self._covered:
                truths = {name: Expected(value) for name, value in outputs.items()}
            elif problem := self._difference(truths, outputs, None):
                raise Failure("unstable", f"it varies from run to run, and once {problem}")

    def dissenters(self) -> dict[Config, str]:
        found = {}
        for name in self._binding():
            if self._reference is not None:
                reason = f"it writes {name}, which the reference and most configs leave alone"
            else:
                what = "the return value" if name == RETURN else name
                reason = f"{what} differs from what most configs give; if it is scratch, name the real outputs="
            found.update(dict.fromkeys(self._vote.dissenters(name), reason))
        return {**found, **self._disproved}

    def trusted(self, config: Config) -> bool:
        if self._problem.check is False or self._covered or not self._vote.outputs:
            return True
        binding = self._binding()
        return bool(binding) and all(config in self._vote.majority(name) for name in binding)

    def findings(self) -> Findings:
        if self._problem.check is False or not self._passed:
            return Findings()
        binding = self._binding()
        left_out = tuple(name for name in self._vote.outputs if name not in (*binding, *self._covered))
        why = "the reference does not write it" if self._reference else "no group of configs agrees on it"
        notes = [f"{'the return value' if name == RETURN else name} was not checked: {why}" for name in left_out]
        findings = Findings(left_out=left_out, notes=tuple(notes))
        if self._covered:
            return attrs.evolve(findings, checked="reference")
        if self._reference is None and any(map(self._is_real_output, binding)):
            return attrs.evolve(findings, checked="vote")
        why = "no output could be compared" if left_out else "no config writes or returns anything"
        return attrs.evolve(findings, notes=(*notes, f"the winner is unchecked, and was picked on time alone: {why}"))

    def warm_up(self) -> None:
        """Load the comparison's own kernels while the candidates compile."""
        for slot in {slot.dtype: slot for slot in self._copies.slots.values() if rtol_of(slot.dtype)}.values():
            few = as_tensor(self._copies.view(slot)).new_zeros(4, 4)
            Expected(few).mismatch(few, attrs.evolve(self._tolerance, custom=None))

    def _observe(self, candidate: Candidate, also_poison: tuple[str, ...] = ()) -> dict[str, Any]:
        self._copies.restore(also_poison)
        try:
            values = candidate.launch()
        finally:
            overrun = self._copies.overrun()
        if overrun and self._problem.check is not False:
            raise Failure("wrong", f"it writes out of bounds, {overrun}")
        arrays, blocks = self._copies.written()
        if not also_poison:
            self.written_blocks |= blocks
        return {name: value for name, value in {**arrays, **values}.items() if self._is_wanted(name)}

    def _judge(self, candidate: Candidate, outputs: Mapping[str, Any]) -> None:
        covered = self._verify(candidate, outputs)
        self._covered |= covered
        self._vote.cast(candidate.config, {name: value for name, value in outputs.items() if name not in covered})

    def _verify(self, candidate: Candidate, outputs: Mapping[str, Any]) -> set[str]:
        if (reference := self._reference) is None:
            return set()
        for name in outputs:
            if not self._is_real_output(name) and name not in reference.writes:
                raise Failure("wrong", f"it writes out of bounds, in {name}")
        if reference.silent:
            # It rewrote what was already there, bit for bit.
            reference = Reference({name: self._copies.original(name) for name in self._copies.poisoned}, None)
        return reference.verify(outputs, self._untouched, self._tolerance.including(candidate.precision))

    def _binding(self) -> list[str]:
        """The outputs on which the vote can condemn. Beside a reference, only those that it is known to leave alone."""
        decided = [name for name in self._vote.outputs if self._vote.majority(name) and name not in self._covered]
        return [name for name in decided if self._reference is None or _REFERENCE in self._vote.majority(name)]

    def _difference(
        self, kept: Mapping[str, Expected], outputs: Mapping[str, Any], candidate: Candidate | None
    ) -> str | None:
        tolerance = self._tolerance.including(candidate.precision) if candidate else self._loosest
        for name, expected in kept.items():
            if problem := expected.mismatch(outputs[name] if name in outputs else self._untouched(name), tolerance):
                return f"{name} {problem}"
        return None

    def _stale_suspects(self, outputs: Mapping[str, Any]) -> list[str]:
        """The arrays that may have held the answer before the launch, so that a skipped element would not show."""
        reference, slots = self._reference, self._copies.slots
        missing = not outputs or (reference is not None and reference.lacks(outputs))
        suspects = []
        # Poison in an index is the likeliest to do harm, so integers go last.
        for name in sorted(slots, key=lambda name: not rtol_of(slots[name].dtype)):
            if name in self._copies.poisoned or self._stale_tests[name] >= _STALE_TESTS or not self._is_wanted(name):
                continue
            if name in outputs or missing or self._wanted is not None or (reference and name in reference.writes):
                self._stale_tests[name] += 1
                if name not in outputs or _resembles(outputs[name], self._copies.original(name)):
                    suspects.append(name)
        return suspects

    def _poison_stale(self, candidate: Candidate, outputs: Mapping[str, Any], suspects: list[str]) -> None:
        """From now on, poison each suspect that the candidate overwrites whole without reading it."""
        kept = {name: Expected(value) for name, value in outputs.items()}
        found = False
        for name in suspects:
            if found and name not in outputs and not rtol_of(self._copies.slots[name].dtype):
                continue
            same = {name: Expected(self._copies.original(name)), **kept}
            try:
                again = self._observe(candidate, (name,))
            except Failure:
                self._stale_tests[name] = _STALE_TESTS
                continue
            if not self._difference(same, again, candidate):
                self._copies.poisoned.add(name)
                found = True
        for earlier in self._passed if found else ():
            try:
                self._judge(earlier, self._observe(earlier))
            except Failure as failure:
                self._disproved[earlier.config] = failure.message
                self._vote.withdraw(earlier.config)

    def _untouched(self, name: str) -> Any:
        if name in self._copies.slots:
            return self._copies.original(name)
        return self._problem.arguments.get(name) if self._is_real_output(name) else False

    def _is_real_output(self, name: str) -> bool:
        return not name.startswith(beyond(""))

    def _is_wanted(self, name: str) -> bool:
        return self._wanted is None or name in self._wanted


def _resembles(result: Any, start: Any) -> bool:
    """Whether over a quarter of the elements are not zero and hardly changed."""
    result, start = as_tensor(result), as_tensor(start)
    if start.is_complex():
        result, start = result.real, start.real
    result, start = (tensor.reshape(-1)[:: 1 + start.numel() // 65536].float() for tensor in (result, start))
    return bool(4 * int(((result - start).abs() < 0.06 * start.abs()).count_nonzero()) > start.numel())


def wanted_outputs(problem: Problem, arrays: Iterable[str]) -> list[str] | None:
    """The outputs that `outputs=` names. An argument's name stands for all the arrays inside it."""
    if problem.outputs is None:
        return None
    values = [name for name, value in problem.arguments.items() if isinstance(value, COMPARABLE)]
    known = [*arrays, *values, RETURN]
    wanted = []
    for output in problem.outputs:
        if not (found := [name for name in known if output in (name, name.rpartition("[")[0])]):
            raise UsageError(f"outputs names {output!r}, which is not an output: choose from {', '.join(known)}")
        wanted += found
    return wanted
