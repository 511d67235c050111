"""A round of checks: the judging of candidates on one set of data."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs

from tunefork._model.config import Config
from tunefork._model.result import Findings

from ..failure import Failure
from . import data
from .judge import Judge, Truth
from .observer import Candidate, Observer
from .tolerance import Tolerance


@attrs.frozen
class Outcome:
    """What a round on other data showed."""

    refuted: Mapping[Config, str]
    raised: Mapping[Config, str]
    findings: Findings
    written: set[str]
    in_doubt: set[str]


class Round:
    """The judging of candidates on one set of data, with a judge for each truth."""

    def __init__(self, observer: Observer, truths: Sequence[Truth]) -> None:
        self.judges = [Judge(observer, truth) for truth in truths]
        self.admitted: list[Candidate] = []

    def inspect(self, candidate: Candidate) -> None:
        for judge in self.judges:
            judge.inspect(candidate)
        self.admitted.append(candidate)

    def conclude(self) -> None:
        for judge in self.judges:
            with contextlib.suppress(Failure):
                judge.truth.conclude()

    def dissenters(self) -> dict[Config, str]:
        return {config: why for judge in reversed(self.judges) for config, why in judge.dissenters().items()}

    def findings(self) -> Findings:
        return self.judges[0].truth.findings()

    def in_doubt(self, candidates: Sequence[Candidate]) -> set[str]:
        """See `PrefilledOutputs.in_doubt`."""
        configs = {each.config for each in candidates}
        return {name for judge in self.judges for name in judge.prefilled.in_doubt(configs)}

    def largest(self) -> float:
        """The greatest magnitude in the right answer."""
        return data.largest(self._arrays())

    def expects_the_same_as(self, other: Round) -> bool:
        mine, theirs = (each.judges[0].truth.expected() for each in (self, other))
        pairs = zip(mine, theirs, strict=False)
        return len(mine) == len(theirs) and not any(a.mismatch(b.value, Tolerance(exact=True)) for a, b in pairs)

    def expects_only_zeros(self) -> bool:
        return are_all_zeros(self._arrays())

    def expects_nothing(self) -> bool:
        return all(expected.is_empty for expected in self.judges[0].truth.expected())

    def has_nan(self) -> bool:
        return any(bool((array != array).any()) for array in map(data.widened, self._arrays()))

    def _arrays(self) -> list[Any]:
        return [array for expected in self.judges[0].truth.expected() for array in expected.arrays().values()]


def merged(first: Findings, second: Findings) -> Findings:
    """What two rounds found, of which the second had the better data."""
    return Findings(
        checked=second.checked,
        left_out=tuple(dict.fromkeys((*first.left_out, *second.left_out))),
        tied=tuple(dict.fromkeys((*first.tied, *second.tied))),
        notes=tuple(dict.fromkeys((*first.notes, *second.notes))),
    )


def are_all_zeros(tensors: Collection[Any]) -> bool:
    return bool(tensors) and not any(bool((data.widened(each) != 0).any()) for each in tensors)
