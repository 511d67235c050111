"""Judges configs against the default's very bits, so that tuning never changes a program's numbers."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tunefork._model.config import Config
from tunefork._model.result import Findings

from .compare import Expected
from .observer import Candidate, Observer, keep
from .tolerance import Tolerance

_EXACT = Tolerance(exact=True)


class ByBits:
    """The `Truth` of `check="bits"`: the outputs of the first config, in the user's order, that runs."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._first: Candidate | None = None
        self._candidates: dict[Config, Candidate] = {}
        self._kept: dict[str, Expected] = {}
        self._differences: dict[Config, str | None] = {}

    def awaited(self, outputs: Mapping[str, Any]) -> Collection[str]:
        return () if outputs else self._observer.dtypes

    def admit(self, candidate: Candidate, outputs: Mapping[str, Any]) -> bool:
        first, self._candidates[candidate.config] = self._first, candidate
        if first is None or candidate.position <= first.position:
            self._first, self._kept, self._differences[candidate.config] = candidate, keep(outputs), None
            return first is not None and candidate.position < first.position
        self._differences[candidate.config] = self._difference(outputs, _EXACT)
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
        is_first = self._first is not None and candidate.config == self._first.config
        return self._difference(outputs, candidate.tolerance if is_first else _EXACT)

    def dissenters(self) -> dict[Config, str]:
        return {config: f"its bits are not the default's: {how}" for config, how in self._differences.items() if how}

    def trusted(self, config: Config) -> bool:
        return self._first is not None and self._first.position == 0 and not self._differences.get(config)

    def findings(self) -> Findings:
        return Findings(checked="bits" if self._kept else None)

    def _difference(self, outputs: Mapping[str, Any], tolerance: Tolerance) -> str | None:
        untouched = keep({name: self._observer.untouched(name) for name in outputs if name not in self._kept})
        return self._observer.difference({**self._kept, **untouched}, outputs, tolerance)
