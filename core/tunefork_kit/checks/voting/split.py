"""Decides an output on which the vote has split. Evidence comes first, and a count decides only what is left."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs
import torch

from tunefork._model.config import Config

from ...failure import Failure
from .. import data
from ..observer import Change, Observer, spoken
from ..sensitivity import sensitivity
from . import partials
from .sides import Experiments, Side, between

# One step of fp32.
_A_STEP = 2**-23
# Two answers may differ by this many times what a step in the inputs moves one of them, up to the limit.
_TIMES_THE_MOVE, _MOST_ROUNDING = 4, 0.05
# Distances between sides look like rounding if they lie within this factor of each other.
_ALIKE = 3


class Split:
    """One output on which configs disagree. `decide` fills in the outcome. A `ByVote` makes one as its search ends.

    The `abstainers` leave it alone, and give another output that is in dispute. They may just need no workspace.
    """

    def __init__(self, observer: Observer, name: str, sides: Sequence[Side], abstainers: Collection[Config]) -> None:
        self.name, self._experiments, self._abstainers = name, Experiments(observer, name), abstainers
        self._sides = sorted(sides, key=lambda side: side.speaker.position)
        self._allies = {side: [side] for side in self._sides}
        self._footprints: dict[Side, torch.Tensor] = {}
        self.barred: dict[Config, str] = {}
        self.right: list[Side] = []
        """Empty while the output is undecided."""
        self.notes: list[str] = []
        self.is_rounding = False
        """Whether some sides differ only by rounding."""
        self.has_parts = False
        """Whether some sides hold the same result in different parts."""
        self.is_like_scratch = False
        """Whether the sides fill it as they would a buffer for tiles or splits."""

    def decide(self) -> None:
        steps = (self._bar_overflow, self._keep_first_behaviour, self._bar_tails, self._join_rounding, self._join_parts)
        for step in steps:
            if len(self._camps()) > 1:
                with contextlib.suppress(Failure, torch.OutOfMemoryError):
                    step()
        first, *others = sorted(self._camps(), key=_votes, reverse=True)
        if not others or (_votes(first) >= 2 and _votes(first) > _votes(others[0])):
            self.right = first

    def is_companion_of(self, other: Split) -> bool:
        """Whether this output is cut up by config just as the other's partial results are, like a split's values."""
        if self.has_parts or not other.has_parts or len({int(each.sum()) for each in self._footprints.values()}) < 2:
            return False
        voters = {config for side in other.right for config in side.members}
        mine, theirs = ({frozenset(side.members) & voters for side in each._sides} for each in (self, other))
        return mine - {frozenset()} == theirs - {frozenset()}

    def _bar_overflow(self) -> None:
        self._bar(self._experiments.overflowing(self._sides), "is NaN or infinite where another config's is finite")

    def _keep_first_behaviour(self) -> None:
        if not (pairs := self._experiments.adders(self._sides)):
            return
        adders, storers = (list(dict.fromkeys(each)) for each in zip(*pairs, strict=True))
        first = next(side for side in self._sides if side in adders or side in storers)
        kept, other = ("added to", "overwritten") if first in adders else ("overwritten", "added to")
        self._bar([s for s in (storers if first in adders else adders) if s is not first], f"is {other}, not {kept}")
        self.notes.append(
            f"some configs add to {spoken(self.name)} and others overwrite it: it is {kept}, as by the first config"
        )

    def _bar_tails(self) -> None:
        droppers, source = self._experiments.tail_droppers(self._sides)
        droppers = [side for side in droppers if side.speaker.config not in self._abstainers]
        self._bar(droppers, f"does not depend on the end of {source}, as another config's does")

    def _join_rounding(self) -> None:
        experiments, pairs = self._experiments, list(itertools.combinations(self._sides, 2))
        wide = [name for name in experiments.inputs if experiments.observer.dtypes[name] in ("float32", "float64")]
        moves = sensitivity(experiments.observer, self._sides[0].speaker, wide, 2 * _A_STEP) if wide else {}
        error = _TIMES_THE_MOVE * moves.get(self.name, 0.0)
        if 0 < error <= _MOST_ROUNDING:
            self._join((a, b) for a, b in pairs if not a.kept.mismatch(b.kept.value, between(a, b).allowing(error)))
        self._join(self._alike(pairs))
        self.is_rounding = len(self._camps()) < len(self._sides)

    def _alike(self, pairs: Sequence[tuple[Side, Side]]) -> Iterable[tuple[Side, Side]]:
        """The pairs that lie as far apart as the narrowest argument's rounding puts them, if none is more accurate."""
        distances = {}
        for a, b in pairs:
            tolerance = between(a, b)
            if not a.kept.strict_mismatch(b.kept.value, attrs.evolve(tolerance, rounding=tolerance.narrowest)):
                distances[a, b] = max((each.typical for each in a.kept.deviations.values()), default=0.0)
        sides = {side for pair in distances for side in pair}
        is_tie = len(sides) == 2 and len({len(side.members) for side in sides}) == 1
        is_cloud = len(sides) > 2 and len(distances) == len(sides) * (len(sides) - 1) // 2
        is_cloud = is_cloud and 2 * max(len(side.members) for side in sides) <= _votes(list(sides))
        is_cloud = is_cloud and max(distances.values()) <= _ALIKE * min(distances.values())
        return distances if is_tie or is_cloud else ()

    def _join_parts(self) -> None:
        experiments, inputs = self._experiments, self._experiments.inputs
        if not experiments.is_array:
            return
        written = partials.written(experiments, self._sides)
        self._join_parts_on(written, {}, data.changes(inputs, data.jittered(0.5)) if inputs else None)
        # Parts that are zero do not show how the work was cut. Full inputs do, and the call's own must then agree too.
        if len(self._camps()) > 1 and (sparse := data.mostly_zero_inputs(experiments.observer)):
            self._join_parts_on(written, data.changes(sparse, next(data.redraws())), {})

    def _join_parts_on(
        self, written: partials.BySide, changes: Mapping[str, Change], other_data: Mapping[str, Change] | None
    ) -> None:
        values = self._experiments.values(self._sides, changes)
        self.is_like_scratch |= partials.are_like_scratch(written, values)
        self._footprints = partials.footprints(written, values)
        pairs = partials.same_totals(self._experiments, written, values, self._footprints, other_data)
        self._join(pairs)
        if pairs and not self.has_parts:
            self.has_parts = True
            self.notes.append(f"{self.name} holds partial results, and was checked by their total")

    def _bar(self, sides: Sequence[Side], reason: str) -> None:
        if len(sides) < len(self._sides):
            self.barred.update({config: f"{spoken(self.name)} {reason}" for side in sides for config in side.members})
            self._sides = [side for side in self._sides if side not in sides]

    def _join(self, pairs: Iterable[tuple[Side, Side]]) -> None:
        for first, second in pairs:
            camp = list(dict.fromkeys([*self._allies[first], *self._allies[second]]))
            self._allies.update(dict.fromkeys(camp, camp))

    def _camps(self) -> list[list[Side]]:
        """The sides that are left, grouped with those that have been found to give the same answer."""
        return list({id(self._allies[side]): self._allies[side] for side in self._sides}.values())


def _votes(camp: Sequence[Side]) -> int:
    return sum(len(side.members) for side in camp)
