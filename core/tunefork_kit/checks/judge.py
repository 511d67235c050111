"""Decides whether a candidate is right: when to run it, and which truth to hold its outputs to."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Protocol

from tunefork._model.config import Config
from tunefork._model.result import Findings

from ..failure import Failure
from .compare import Expected
from .observer import Candidate, Observer
from .outputs import Trace
from .prefilled import PrefilledOutputs


class Truth(Protocol):
    """What a judge holds outputs to. `ByReference`, `ByVote`, `ByBits` and `ByWritten` are the kinds."""

    def awaited(self, outputs: Mapping[str, Any]) -> Collection[str]:
        """The arrays that a run with these outputs may have written without changing them."""

    def expect_rewrites(self, names: Collection[str]) -> None:
        """A config writes these arrays without changing them. It may use the copies to find out more."""

    def admit(self, candidate: Candidate, outputs: Mapping[str, Any]) -> bool:
        """Take in a first run, or raise if it is wrong. Returns whether earlier ones must be run again."""

    def admit_like(self, candidate: Candidate, twin: Config) -> bool:
        """Take in a run whose outputs are those of an admitted one. Returns False if it must see them after all."""

    def withdraw(self, config: Config) -> None: ...

    def conclude(self) -> None:
        """All candidates have been admitted. It may run some again, to settle what is in doubt."""

    def has_suspects(self) -> bool:
        """Whether some config passes, but is much less accurate than another."""

    def expected(self) -> list[Expected]:
        """The outputs that it takes for right."""

    def deviation(self, candidate: Candidate, outputs: Mapping[str, Any]) -> str | None:
        """How a further run departs from what is known to be right."""

    def dissenters(self) -> dict[Config, str]: ...

    def trusted(self, config: Config) -> bool: ...

    def findings(self) -> Findings: ...


class Judge:
    """Holds each candidate to one truth on one set of data, and remembers the verdicts. A `Checker` makes it."""

    def __init__(self, observer: Observer, truth: Truth) -> None:
        self._observer, self.truth, self.prefilled = observer, truth, PrefilledOutputs(observer)
        self._admitted: list[Candidate] = []
        self._disproved: dict[Config, str] = {}
        # Most configs give the very same bits as another, and then share its verdict unseen.
        self._twins: dict[Trace, Candidate] = {}
        self._traces: dict[Config, Trace] = {}

    def inspect(self, candidate: Candidate) -> None:
        """Check a config for the first time. Raises `Failure` if it is known to be wrong already."""
        observer = self._observer
        run = observer.run(candidate, self._twins)
        if run.trace in self._twins:
            twin = self._twins[run.trace]
            if twin.tolerance == candidate.tolerance and self.truth.admit_like(candidate, twin.config):
                self._admitted.append(candidate)
                self._traces[candidate.config] = run.trace
                return
        outputs, start_changed = observer.outputs_of(run), False
        suspects = self.prefilled.suspects(outputs, observer.wanted or self.truth.awaited(outputs))
        left = suspects
        while left:
            start_changed |= self.prefilled.poison(candidate, outputs, left)
            outputs = observer.observe(candidate)
            left = [name for name in self.prefilled.put_off if name in (observer.wanted or self.truth.awaited(outputs))]
        try:
            start_changed |= self.truth.admit(candidate, outputs)
        except Failure as failure:
            # An answer that is wrong in another way each time points to a race, which is worth saying.
            if self._varies(candidate, outputs):
                raise _unstable(failure.message) from None
            raise
        finally:
            if start_changed:
                self._inspect_again()
        self._admitted.append(candidate)
        # While an output may hold the answer from the start, equal bits do not show that both configs wrote it.
        if run.trace is not None and not suspects:
            self._twins[run.trace], self._traces[candidate.config] = candidate, run.trace

    def reconsider(self, rewritten: Collection[str]) -> None:
        """These arrays looked like inputs, and are outputs that held the answer. Poison them, and judge all again."""
        rewritten = [name for name in rewritten if name not in self.prefilled.rewritten]
        self.prefilled.poison_by_any(self._admitted, rewritten)
        if poisoned := [name for name in rewritten if name in self._observer.copies.poisoned]:
            self.truth.expect_rewrites(poisoned)
            self._inspect_again()

    def confirm(self, candidate: Candidate, runs: int, tolerate_errors: bool = True) -> None:
        """Hold further runs to the truth, or where none is known, to each other.

        With `tolerate_errors`, a run that raises is like a sample that failed: sampling decides if too many do.
        """
        first: dict[str, Expected] | None = None
        checked = self.truth.findings().checked
        known = {self._traces[candidate.config]: None} if checked and candidate.config in self._traces else {}
        for _ in range(runs):
            try:
                run = self._observer.run(candidate, known)
                if run.trace in known:
                    continue
                outputs = self._observer.outputs_of(run)
            except Failure as failure:
                if tolerate_errors and failure.status == "launch_error":
                    continue
                raise
            if problem := self.truth.deviation(candidate, outputs):
                raise _unstable(problem)
            if first is None:
                first = {} if checked else self._observer.keep(outputs)
            elif problem := self._observer.difference(first, outputs, candidate.tolerance):
                raise _unstable(problem)

    def dissenters(self) -> dict[Config, str]:
        return {**self.truth.dissenters(), **self._disproved}

    def _varies(self, candidate: Candidate, outputs: Mapping[str, Any]) -> bool:
        first = self._observer.keep(outputs)
        try:
            return bool(self._observer.difference(first, self._observer.observe(candidate), candidate.tolerance))
        except Failure:
            return False

    def _inspect_again(self) -> None:
        self._twins, self._traces = {}, {}
        for earlier in sorted(self._admitted, key=lambda each: each.position):
            try:
                self.truth.admit(earlier, self._observer.observe(earlier))
            except Failure as failure:
                self._disproved[earlier.config] = failure.message
                self.truth.withdraw(earlier.config)


def _unstable(problem: str) -> Failure:
    return Failure("unstable", f"it varies from run to run, and once {problem}")
