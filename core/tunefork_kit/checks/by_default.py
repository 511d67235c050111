"""Judges configs against the default: to within rounding, or to the very bit so that no number ever changes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import attrs

from tunefork._model.config import Config
from tunefork._model.result import Findings

from . import data
from .compare import Expected, as_tensor
from .observer import Candidate, Observer, spoken
from .tolerance import Tolerance

_EXACT = Tolerance(exact=True)


class ByBits:
    """The `Truth` of `check="bits"`: the outputs of the first config, in the user's order, that runs."""

    _COMPLAINT = "its bits are not the default's"

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._first: Candidate | None = None
        self._candidates: dict[Config, Candidate] = {}
        self._kept: dict[str, Expected] = {}
        self._is_telling = False
        """Whether to match the kept outputs proves anything."""
        self._differences: dict[Config, str | None] = {}

    def awaited(self, outputs: Mapping[str, Any]) -> Collection[str]:
        return () if outputs else self._observer.dtypes

    def expect_rewrites(self, names: Collection[str]) -> None:
        """The default's own run shows them, once they start as poison."""

    def admit(self, candidate: Candidate, outputs: Mapping[str, Any]) -> bool:
        first, self._candidates[candidate.config] = self._first, candidate
        if first is None or candidate.position <= first.position:
            self._first, self._kept = candidate, self._observer.keep(outputs)
            self._differences[candidate.config] = None
            self._is_telling = _has_nonzero(self._kept) if self._observer.problem.as_written else bool(self._kept)
            return first is not None and candidate.position < first.position
        self._differences[candidate.config] = self._departure(candidate, outputs)
        return False

    def admit_like(self, candidate: Candidate, twin: Config) -> bool:
        if self._first is not None and candidate.position < self._first.position:
            return False
        self._candidates[candidate.config], self._differences[candidate.config] = candidate, self._differences[twin]
        return True

    def withdraw(self, config: Config) -> None:
        self._differences.pop(config, None)
        self._candidates.pop(config, None)

    def conclude(self) -> None:
        """The default may have turned out to be a duplicate of a config that was held to another's bits."""
        in_order = sorted(self._candidates.values(), key=lambda each: each.position)
        if in_order and in_order[0] is not self._first:
            self._first, self._differences = None, dict.fromkeys(self._candidates, "they could not be compared")
            for candidate in in_order:
                self.admit(candidate, self._observer.observe(candidate))

    def has_suspects(self) -> bool:
        return False

    def expected(self) -> list[Expected]:
        return list(self._kept.values())

    def deviation(self, candidate: Candidate, outputs: Mapping[str, Any]) -> str | None:
        # The default may add atomically, and so vary by itself. It is what the program would run all the same.
        if self._first is not None and candidate.config == self._first.config:
            return self._observer.difference(self._held_to(outputs), outputs, candidate.tolerance)
        return self._departure(candidate, outputs)

    def dissenters(self) -> dict[Config, str]:
        return {config: f"{self._COMPLAINT}: {how}" for config, how in self._differences.items() if how}

    def trusted(self, config: Config) -> bool:
        return self._first is not None and self._first.position == 0 and not self._differences.get(config)

    def findings(self) -> Findings:
        return Findings(checked="bits" if self._proves_something() else None)

    def _proves_something(self) -> bool:
        is_default = self._first is not None and self._first.position == 0
        return self._is_telling and (is_default or not self._observer.problem.as_written)

    def _departure(self, candidate: Candidate, outputs: Mapping[str, Any]) -> str | None:
        """How another config's outputs differ from the default's."""
        return self._observer.difference(self._held_to(outputs), outputs, _EXACT)

    def _held_to(self, outputs: Mapping[str, Any]) -> dict[str, Expected]:
        """What the default wrote, and as they were at the start, the arguments that it left alone."""
        return {**self._kept, **self._observer.keep_untouched(name for name in outputs if name not in self._kept)}


class ByWritten(ByBits):
    """The `Truth` of a launch that has no autotuner: what it gives as it is written, to within rounding."""

    _COMPLAINT = "its answer is not that of the launch as written"
    _has_suspects = False

    def has_suspects(self) -> bool:
        return self._has_suspects

    def findings(self) -> Findings:
        return Findings(checked="reference" if self._proves_something() else None)

    def _departure(self, candidate: Candidate, outputs: Mapping[str, Any]) -> str | None:
        first = self._first or candidate
        tolerance = attrs.evolve(candidate.tolerance.beside(first.tolerance), same_dtype=True)
        for name, expected in self._held_to(outputs).items():
            actual = outputs[name] if name in outputs else self._observer.untouched(name)
            if problem := expected.strict_mismatch(actual, tolerance):
                return f"{spoken(name)} {problem}"
            self._has_suspects |= any(map(tolerance.is_suspect, expected.deviations.values()))
        return None


def _has_nonzero(kept: Mapping[str, Expected]) -> bool:
    """Any config could give an answer of zeros, so that is no reason to replace a launch as written."""
    arrays = (array for expected in kept.values() for array in expected.arrays().values())
    return any(bool((data.widened(as_tensor(array)) != 0).any()) for array in arrays)
