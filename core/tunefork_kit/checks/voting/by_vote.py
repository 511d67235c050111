"""Judges configs against each other, where there is no reference."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from tunefork._model.config import Config
from tunefork._model.result import Findings

from ...arguments.copies import is_beyond
from ...failure import Failure
from ..compare import Expected
from ..observer import Candidate, Observer, spoken
from ..tolerance import Tolerance
from .vote import Vote

# It takes so many configs that write nothing to believe that the call has no output.
_MIN_IDLE_VOTERS = 4


class ByVote:
    """The `Truth` of a run that has no reference: each output is what most configs give, unless evidence says no."""

    def __init__(self, observer: Observer, clobbered: Collection[str]) -> None:
        self._observer, self._clobbered = observer, clobbered if observer.wanted is None else ()
        self._voters: dict[Config, Candidate] = {}
        self._written: dict[Config, set[str]] = {}
        """The outputs that each voter gave."""
        self._right: dict[str, Collection[Config]] = {}
        """For each output on which a split vote has been decided: who is right. That is nobody if it is left out."""
        self._by_config: set[str] = set()
        """The outputs that rightly differ by config: scratch, what hooks fill, and what goes with partial results."""
        self._filled: list[str] = []
        """The inputs that hooks fill for each config."""
        self._barred: dict[Config, str] = {}
        self._notes: list[str] = []
        self._ballot = _Ballot()
        self._vote: Vote[Config] = Vote(
            self._ballot.agrees, self._ballot.keep, lambda name: _Output(observer.untouched(name))
        )

    def awaited(self, outputs: Mapping[str, Any]) -> Collection[str]:
        return () if outputs else self._observer.dtypes

    def expect_rewrites(self, names: Collection[str]) -> None:
        """They are voted on like any other, once they start as poison."""

    def admit(self, candidate: Candidate, outputs: Mapping[str, Any]) -> bool:
        self._voters[candidate.config], self._ballot.tolerance = candidate, candidate.tolerance
        self._vote.cast(candidate.config, {n: _Output(value, self._observer.start(n)) for n, value in outputs.items()})
        self._written[candidate.config] = set(outputs)
        return False

    def admit_like(self, candidate: Candidate, twin: Config) -> bool:
        if not self._vote.cast_like(candidate.config, twin):
            return False
        self._voters[candidate.config], self._written[candidate.config] = candidate, self._written[twin]
        return True

    def withdraw(self, config: Config) -> None:
        self._vote.withdraw(config)
        self._voters.pop(config, None)
        self._written.pop(config, None)

    def conclude(self) -> None:
        """Get more evidence on each output on which the vote has split."""
        disputed = [name for name in self._vote.outputs if self._is_in_dispute(name)]
        self._filled = filled = [name for name in disputed if self._is_filled_by_hooks(name)]
        self._right.update(dict.fromkeys(filled, ()))
        self._by_config.update(filled)
        if not (disputed := [name for name in disputed if name not in filled]):
            return
        from .sides import Side
        from .split import Split

        splits = []
        for name in disputed:
            sides = [Side(kept, members, self._first_of(members)) for kept, members in self._vote.groups(name)]
            abstainers = [each for each, gave in self._written.items() if name not in gave and gave & {*disputed}]
            splits.append(split := Split(self._observer, name, sides, abstainers))
            split.decide()
        for split in splits:
            right = [config for side in split.right for config in side.members]
            if any(map(split.is_companion_of, splits)):
                right = []
                self._by_config.add(split.name)
            elif right and split.is_rounding:
                right += self._loners_near(split.name, split.right[0].kept)
            self._right[split.name] = set(right)
            if split.is_like_scratch and self._observer.wanted is None:
                self._by_config.add(split.name)
            self._barred.update(split.barred)
            self._notes += split.notes

    def has_suspects(self) -> bool:
        return self._ballot.has_suspects

    def expected(self) -> list[Expected]:
        return [
            self._copy_for(name, next(iter(self._right_on(name)))) for name in self._decided() if not is_beyond(name)
        ]

    def deviation(self, candidate: Candidate, outputs: Mapping[str, Any]) -> str | None:
        own = {name: self._copy_for(name, candidate.config) for name in self._decided()}
        tolerance = functools.reduce(Tolerance.beside, (each.tolerance for each in own.values()), candidate.tolerance)
        return self._observer.difference(own, outputs, attrs.evolve(tolerance, same_dtype=True))

    def dissenters(self) -> dict[Config, str]:
        outvoted = {
            config: f"{spoken(name)} differs from what most configs give; if it is scratch, name the real outputs="
            for name in self._decided()
            for config in self._voters.keys() - self._right_on(name)
        }
        return {**outvoted, **self._barred}

    def trusted(self, config: Config) -> bool:
        if not self._vote.outputs:
            return len(self._voters) >= _MIN_IDLE_VOTERS
        decided = self._decided()
        return bool(decided) and all(config in self._right_on(name) for name in decided)

    def findings(self) -> Findings:
        decided = self._decided()
        left_out = tuple(name for name in self._vote.outputs if name not in decided)
        why = "only one config ran" if len(self._voters) == 1 else "no group of configs agrees on it"
        reasons = dict.fromkeys(left_out, why) | dict.fromkeys(self._filled, "a hook or the grid fills it by config")
        unchecked = (f"{spoken(name)} was not checked: {reason}" for name, reason in reasons.items())
        # One config that evidence has left standing agrees with nobody.
        agreed = any(len(self._right_on(name)) > 1 for name in decided if not is_beyond(name))
        tied = tuple(name for name in left_out if self._is_split(name) and not (agreed and self._may_differ(name)))
        notes = (*self._notes, *unchecked)
        return Findings(checked="vote" if agreed else None, left_out=left_out, tied=tied, notes=notes)

    def _is_split(self, name: str) -> bool:
        """Whether the configs that no other output has ruled out give more than one answer."""
        dissenters = self.dissenters()
        return sum(any(each not in dissenters for each in members) for _, members in self._vote.groups(name)) > 1

    def _may_differ(self, name: str) -> bool:
        return name in self._by_config or is_beyond(name) or self._is_optional(name)

    def _is_in_dispute(self, name: str) -> bool:
        """Whether its vote has split, and there may be evidence to get. A call with no array has only the count."""
        groups = self._vote.groups(name)
        if len(groups) < 2 or is_beyond(name) or self._is_optional(name):
            return False
        return bool(self._observer.dtypes) or not all(kept.is_plain for kept, _ in groups)

    def _is_filled_by_hooks(self, name: str) -> bool:
        """Whether it is an input that a hook or the grid makes for each config, and that no launch changes."""
        observer = self._observer
        groups = [(kept, self._first_of(members)) for kept, members in self._vote.groups(name)]
        if observer.wanted is not None or name not in observer.dtypes or not any(each.set_up for _, each in groups):
            return False
        try:
            if any(kept.strict_mismatch(observer.after_set_up(each, name), each.tolerance) for kept, each in groups):
                return False
            # What no hook wrote may be the caller's data, or an earlier answer that the launch wrote again.
            return all(observer.is_set_up_by(each, name) for _, each in groups)
        except Failure:
            return False

    def _right_on(self, name: str) -> Collection[Config]:
        return self._right[name] if name in self._right else self._vote.majority(name)

    def _copy_for(self, name: str, config: Config) -> _Answer:
        """The copy that a config's further runs are held to: its own group's if that is right, or else a right one."""
        right = [(kept, members) for kept, members in self._vote.groups(name) if members[0] in self._right_on(name)]
        copy: _Answer = next((kept for kept, members in right if config in members), right[0][0])
        return copy

    def _first_of(self, members: Collection[Config]) -> Candidate:
        return min((self._voters[config] for config in members), key=lambda each: each.position)

    def _loners_near(self, name: str, kept: Expected) -> list[Config]:
        """The voters in no group whose answers lie within the widest limit of a right one."""
        grouped = {config for _, members in self._vote.groups(name) for config in members}
        near = []
        for config, voter in self._voters.items():
            with contextlib.suppress(Failure):
                if config not in grouped and not self._observer.difference(
                    {name: kept}, self._observer.observe(voter), voter.tolerance
                ):
                    near.append(config)
        return near

    def _decided(self) -> list[str]:
        decided = [name for name in self._vote.outputs if self._right_on(name)]
        others = [name for name in decided if not self._is_optional(name)]
        return decided if all(map(is_beyond, others)) else others

    def _is_optional(self, name: str) -> bool:
        """Whether two or more configs use it as scratch, and two or more do without."""
        users = sum(name in written for written in self._written.values())
        return name in self._clobbered and 2 <= users <= len(self._written) - 2


@attrs.frozen(eq=False)
class _Output:
    """What a voter gave, and the `Observer.start` from which it did."""

    value: Any
    start: Any = None


class _Answer(Expected):
    """The copy that stands for a group, with the tolerance of the config that gave it."""

    def __init__(self, output: _Output, tolerance: Tolerance) -> None:
        super().__init__(output.value, output.start)
        self.tolerance = tolerance


class _Ballot:
    """Compares and copies the outputs of the config that is voting, whose `tolerance` it is given."""

    tolerance = Tolerance()
    has_suspects = False

    def agrees(self, output: _Output, kept: _Answer) -> bool:
        tolerance = attrs.evolve(self.tolerance.beside(kept.tolerance), same_dtype=True)
        if kept.strict_mismatch(output.value, tolerance):
            return False
        self.has_suspects |= any(map(tolerance.is_suspect, kept.deviations.values()))
        return True

    def keep(self, output: _Output) -> _Answer:
        return _Answer(output, self.tolerance)
