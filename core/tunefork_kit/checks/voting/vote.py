"""With no reference, candidates vote on each output. Neither the first nor the fastest is the truth."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

import attrs

K = TypeVar("K", bound=Hashable)

# Each group keeps a copy of the output. Past this many, the oldest group of one gives up its copy.
_MAX_COPIES = 8


@attrs.define(eq=False)
class _Group(Generic[K]):
    """The voters who agree on one output, and the copy that stands for their answer."""

    kept: Any
    members: dict[K, None]


class Vote(Generic[K]):
    """Groups of voters whose outputs agree. The largest is right if it has two members and no equal.

    `keep(value)` makes the copy that stands for a group, and `agree(value, kept)` compares a value with one.
    `untouched(name)` is the value of an output that a voter did not write.
    """

    def __init__(
        self, agree: Callable[[Any, Any], bool], keep: Callable[[Any], Any], untouched: Callable[[str], Any]
    ) -> None:
        self._agree, self._keep, self._untouched = agree, keep, untouched
        self._voters: dict[K, None] = {}
        self._groups: dict[str, list[_Group[K]]] = {}
        self._loners: dict[str, dict[K, None]] = {}

    @property
    def outputs(self) -> list[str]:
        return list(self._groups)

    def cast(self, voter: K, outputs: Mapping[str, Any]) -> None:
        self.withdraw(voter)
        for name in outputs:
            if name not in self._groups:
                earlier = [_Group(self._keep(self._untouched(name)), dict(self._voters))] if self._voters else []
                self._groups[name], self._loners[name] = earlier, {}
        for name, groups in self._groups.items():
            value = outputs[name] if name in outputs else self._untouched(name)
            by_size = sorted(groups, key=lambda group: -len(group.members))
            home = next((group for group in by_size if self._agree(value, group.kept)), None)
            if home is not None:
                home.members[voter] = None
                continue
            oldest = next((group for group in groups if len(group.members) == 1), None)
            if len(groups) >= _MAX_COPIES and oldest is not None:
                groups.remove(oldest)
                self._loners[name].update(oldest.members)
            if len(groups) < _MAX_COPIES:
                groups.append(_Group(self._keep(value), {voter: None}))
            else:
                self._loners[name][voter] = None
        self._voters[voter] = None

    def cast_like(self, voter: K, twin: K) -> bool:
        """Vote as another did. Returns False, and does nothing, if a group of the other's has given up its copy."""
        homes = [group for groups in self._groups.values() for group in groups if twin in group.members]
        if twin not in self._voters or len(homes) < len(self._groups):
            return False
        for members in (self._voters, *(group.members for group in homes)):
            members[voter] = None
        return True

    def withdraw(self, voter: K) -> None:
        if voter not in self._voters:
            return
        del self._voters[voter]
        for name, groups in self._groups.items():
            self._loners[name].pop(voter, None)
            for group in groups:
                group.members.pop(voter, None)
            groups[:] = [group for group in groups if group.members]

    def truth(self, name: str) -> Any:
        """The copy that stands for the winning group, or None while the output is undecided."""
        winner = self._winner(name)
        return winner.kept if winner else None

    def groups(self, name: str) -> list[tuple[Any, list[K]]]:
        """Each group's copy and members. A voter that is in none agreed with nobody, and has given up its copy."""
        return [(group.kept, list(group.members)) for group in self._groups[name]]

    def majority(self, name: str) -> Mapping[K, None]:
        """The voters who are right about an output. There are none while it is undecided."""
        winner = self._winner(name)
        return winner.members if winner else {}

    def dissenters(self, name: str) -> list[K]:
        if (winner := self._winner(name)) is None:
            return []
        others = (group.members for group in self._groups[name] if group is not winner)
        return [voter for members in (*others, self._loners[name]) for voter in members]

    def _winner(self, name: str) -> _Group[K] | None:
        groups = sorted(self._groups[name], key=lambda group: -len(group.members))
        sizes = [len(group.members) for group in groups] + [0, 0]
        return groups[0] if sizes[0] >= 2 and sizes[0] > sizes[1] else None
