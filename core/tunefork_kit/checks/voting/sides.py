"""The sides of a split vote, and the experiments that tell a wrong side from a right one."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import torch

from tunefork._model.config import Config

from .. import data
from ..compare import Expected, as_tensor
from ..observer import Candidate, Change, Observer
from ..tolerance import Tolerance

# An integer argument above this may be a length. Smaller ones are taken for axes and flags.
_SMALL = 8
_MAX_ENDS, _MAX_LENGTHS = 6, 8


@attrs.define(eq=False)
class Side:
    """The configs that agree on one output. `speaker` is the first of them in the user's order, and runs for all."""

    kept: Expected
    members: list[Config]
    speaker: Candidate


def between(first: Side, second: Side) -> Tolerance:
    return first.speaker.tolerance.beside(second.speaker.tolerance)


class Experiments:
    """Runs the sides of one output on other data. A run that fails raises `Failure`, and so proves nothing."""

    def __init__(self, observer: Observer, name: str) -> None:
        self.observer, self.name = observer, name
        self.inputs = data.float_inputs(observer)
        self.is_array = name in observer.dtypes
        original = observer.original(name) if self.is_array else None
        self._device = original.device if isinstance(original, torch.Tensor) else "cpu"

    def answers(self, sides: Sequence[Side], changes: Mapping[str, Change]) -> Iterator[tuple[Side, Expected]]:
        """What each side gives on changed arguments."""
        for side in sides:
            with self.observer.altered(changes):
                outputs = self.observer.observe(side.speaker)
                value = outputs[self.name] if self.name in outputs else self.observer.untouched(self.name)
                answer = Expected(value, self.observer.start(self.name))
            yield side, answer

    def value(self, answer: Expected) -> torch.Tensor:
        """An output that is among the arguments, as one tensor on its own device. A copy may be on the CPU."""
        return data.widened(as_tensor(answer.value)).to(self._device)

    def values(self, sides: Sequence[Side], changes: Mapping[str, Change]) -> dict[Side, torch.Tensor]:
        """The `value` that each side gives on changed arguments. With no change, nothing runs."""
        answers = self.answers(sides, changes) if changes else ((side, side.kept) for side in sides)
        return {side: self.value(answer) for side, answer in answers}

    def start(self) -> torch.Tensor:
        """What such an output held before the run."""
        return data.widened(as_tensor(self.observer.original(self.name)))

    def overflowing(self, sides: Sequence[Side]) -> list[Side]:
        """The sides that give NaN or infinity for finite inputs, where another that does the same work does not."""
        spoilt = {side: not math.isfinite(data.largest(side.kept.arrays().values())) for side in sides}
        if not any(spoilt.values()):
            return []
        given = [data.widened(as_tensor(self.observer.original(name))) for name in self.inputs]
        if any(bool(each.isnan().any()) for each in given):
            return []
        # An infinite input may be a mask, or an overflow that must show. The first config says which.
        if spoilt[sides[0]] and any(bool(each.isinf().any()) for each in given):
            return []
        return [side for side in sides if spoilt[side] and any(self._is_finite_twin(each, side) for each in sides)]

    def adders(self, sides: Sequence[Side]) -> list[tuple[Side, Side]]:
        """The pairs of sides of which the first adds to the output what the second stores in it."""
        pairs = []
        for storer in sides if self.is_array else ():
            stored = self.value(storer.kept)
            total = stored + self.start()
            for adder in sides:
                if adder is not storer and not adder.kept.strict_mismatch(total, between(adder, storer)):
                    pairs.append((adder, storer))
        if pairs and self.name in data.float_arrays(self.observer):  # The difference may equal the start by chance.
            answers = self.answers(sides, data.changes([self.name], data.junk))
            readers = [side for side, answer in answers if self._follows_the_start(side, answer)]
            return [(adder, storer) for adder, storer in pairs if adder in readers and storer not in readers]
        return pairs

    def tail_droppers(self, sides: Sequence[Side]) -> tuple[list[Side], str]:
        """The sides that ignore the end of an input which another side reads, and that input."""
        for name, axis, size in list(self._ends())[:_MAX_ENDS]:
            deaf = self._ignoring(sides, name, axis, size - 1)
            if deaf and self._any_repeats([side for side in sides if side not in deaf]):
                # Right code may leave out one last element, as a shift does. A tile leaves out one only if it fits.
                two = self._ignoring(deaf, name, axis, size - 2)
                droppers = [side for side in deaf if side in two or _has_tile_of(side, size - 1)]
                if droppers and not self._is_told_to_stop(droppers, name, axis, size):
                    return droppers, name
        return [], ""

    def _any_repeats(self, sides: Sequence[Side]) -> bool:
        """Whether one of these sides gives its answer again. One with a race seems to depend on everything."""
        answers = self.answers(sides, {})
        return any(not side.kept.strict_mismatch(each.value, side.speaker.tolerance) for side, each in answers)

    def _is_told_to_stop(self, sides: Sequence[Side], name: str, axis: int, size: int) -> bool:
        """Whether one of these sides reads an axis just as far as an integer argument says."""
        for length in sorted(each for each in self._integers() if 0 <= each < size)[:_MAX_LENGTHS]:
            deaf = self._ignoring(sides, name, axis, length)
            if len(deaf) > (len(self._ignoring(deaf, name, axis, length - 1)) if length else 0):
                return True
        return False

    def _follows_the_start(self, side: Side, on_junk: Expected) -> bool:
        """Whether the elements that a side changes come out otherwise when the output starts with junk."""
        usual = self.value(side.kept)
        changed = usual != self.start()
        return bool(Expected(usual[changed]).mismatch(self.value(on_junk)[changed], side.speaker.tolerance))

    def _is_finite_twin(self, finite: Side, spoilt: Side) -> bool:
        """Whether `finite` has numbers of its own where `spoilt` has none, and is otherwise the same computation."""
        good, bad = finite.kept.arrays(), spoilt.kept.arrays()
        if finite is spoilt or {k: v.shape for k, v in good.items()} != {k: v.shape for k, v in bad.items()}:
            return False
        mends, same_elsewhere = False, True
        for path in good:
            mine, theirs = data.widened(good[path]), data.widened(bad[path]).to(good[path].device)
            mended = mine.isfinite() & ~theirs.isfinite()
            if bool((theirs.isfinite() & ~mine.isfinite()).any()):
                return False
            if self.is_array and path == "":
                mended &= mine != self.start().to(mine.device)
            mends |= bool(mended.any())
            # An infinity may be the right answer, so only a NaN is taken for a fault with no further test.
            patched = mine.where(theirs.isnan(), theirs)
            same_elsewhere &= not Expected(good[path]).mismatch(patched, between(finite, spoilt))
        if not mends or same_elsewhere:
            return mends
        (_, first), (_, second) = self.answers([finite, spoilt], data.changes(self.inputs, data.within_one))
        return not first.mismatch(second.value, between(finite, spoilt))

    def _ends(self) -> Iterator[tuple[str, int, int]]:
        """The axes of inputs that the call means to be read to their end, each with its input's name and its size."""
        if len(data.float_arrays(self.observer)) < len(self.observer.dtypes):  # Integers may hold lengths or indices.
            return
        lengths = {each for each in self._integers() if each > _SMALL}
        for name in self.inputs:
            shape = tuple(self.observer.original(name).shape)
            for axis in reversed(range(len(shape))):
                if shape[axis] > 2 and (not lengths or lengths & {shape[axis], math.prod(shape)}):
                    yield name, axis, shape[axis]

    def _integers(self) -> set[int]:
        return {each for each in self.observer.problem.arguments.values() if type(each) is int}

    def _ignoring(self, sides: Sequence[Side], name: str, axis: int, index: int) -> list[Side]:
        """The sides whose answer stays as it is when one slice of an input becomes large."""

        def spike(old: torch.Tensor, draws: torch.Tensor) -> torch.Tensor:
            new = old.clone()
            with contextlib.suppress(IndexError):  # The axis is broadcast, and so has no end of its own.
                new.select(axis, index).copy_((8 + 8 * draws.select(axis, index)) * (1 + old.abs().max()))
            return new

        deaf = []
        for side, answer in self.answers(sides, data.changes([name], spike)):
            if name == self.name:  # In place, an element that is skipped keeps the spike.
                return []
            if not side.kept.strict_mismatch(answer.value, side.speaker.tolerance):
                deaf.append(side)
        return deaf


def _has_tile_of(side: Side, length: int) -> bool:
    values: Any = side.speaker.config.values()
    return any(type(value) is int and value > _SMALL and length % value == 0 for value in values)
