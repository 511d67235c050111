"""Judges configs against each other, where there is no reference."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from tunefork._model.config import Config
from tunefork._model.result import Findings

from ..arguments.copies import is_beyond
from .compare import Expected
from .observer import Candidate, Observer, spoken
from .tolerance import Tolerance
from .vote import Vote


class ByVote:
    """The `Truth` of a run that has no reference: each output is what most configs give. It lasts for the run."""

    def __init__(self, observer: Observer, tolerance: Tolerance, clobbered: Collection[str]) -> None:
        # For each argument that may be clobbered, whether each voter wrote it.
        self._wrote: dict[str, dict[Config, bool]] = {name: {} for name in clobbered if observer.wanted is None}
        self._observer = observer
        self._loosest = attrs.evolve(tolerance, same_dtype=True)
        # A proxy, so that no cycle keeps the vote's tensors alive after the run.
        me = weakref.proxy(self)
        self._vote: Vote[Config] = Vote(
            lambda value, kept: not kept.mismatch(value, me._loosest), Expected, observer.untouched
        )

    def awaited(self, outputs: Mapping[str, Any]) -> Collection[str]:
        return () if outputs else self._observer.copies.slots

    def admit(self, candidate: Candidate, outputs: Mapping[str, Any]) -> bool:
        self._loosest = attrs.evolve(self._loosest, in_play=max(self._loosest.in_play, candidate.tolerance.in_play))
        self._vote.cast(candidate.config, outputs)
        for name, voters in self._wrote.items():
            voters[candidate.config] = name in outputs
        return False

    def admit_like(self, candidate: Candidate, twin: Config) -> bool:
        if not self._vote.cast_like(candidate.config, twin):
            return False
        for voters in self._wrote.values():
            voters[candidate.config] = voters[twin]
        return True

    def withdraw(self, config: Config) -> None:
        self._vote.withdraw(config)
        for voters in self._wrote.values():
            voters.pop(config, None)

    def deviation(self, candidate: Candidate, outputs: Mapping[str, Any]) -> str | None:
        truths = {name: self._vote.truth(name) for name in self._decided()}
        return self._observer.difference(truths, outputs, self._loosest)

    def dissenters(self) -> dict[Config, str]:
        return {
            config: f"{spoken(name)} differs from what most configs give; if it is scratch, name the real outputs="
            for name in self._decided()
            for config in self._vote.dissenters(name)
        }

    def trusted(self, config: Config) -> bool:
        decided = self._decided()
        return not self._vote.outputs or (bool(decided) and all(config in self._vote.majority(n) for n in decided))

    def findings(self) -> Findings:
        decided = self._decided()
        left_out = tuple(name for name in self._vote.outputs if name not in decided)
        return Findings(
            checked="vote" if not all(map(is_beyond, decided)) else None,
            left_out=left_out,
            notes=tuple(f"{spoken(name)} was not checked: no group of configs agrees on it" for name in left_out),
        )

    def _decided(self) -> list[str]:
        decided = [name for name in self._vote.outputs if self._vote.majority(name)]
        others = [name for name in decided if not self._is_optional(name)]
        return decided if all(map(is_beyond, others)) else others

    def _is_optional(self, name: str) -> bool:
        """Whether two or more configs use it as scratch, and two or more do without."""
        voters = self._wrote.get(name, {})
        return 2 <= sum(voters.values()) <= len(voters) - 2
