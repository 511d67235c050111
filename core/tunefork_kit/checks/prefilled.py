"""Finds outputs that held the answer before the launch, or nearly so, where a config that skips elements would pass."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tunefork._model.config import Config

from ..failure import NO_ROOM, Failure
from . import data
from .compare import as_tensor
from .observer import Candidate, Observer
from .tolerance import rtol_of

# An array is tested with this many candidates, as the first ones may be wrong.
_TESTS = 8
# A value that moves by less than this share has hardly changed.
_LITTLE = 0.06
_CHUNK, _SAMPLE = 1 << 22, 1 << 16


class Step(NamedTuple):
    """The typical size of an update in place, and that of the values that it is added to."""

    size: float
    values: float


class PrefilledOutputs:
    """Tests which outputs held the answer from the start, and has those poisoned. Each judge has one."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._copies = observer, observer.copies
        self._tests: Counter[str] = Counter()
        self._unchanged: set[tuple[str, Config]] = set()
        """The suspects that a run has left as they were, to within rounding, each with that run's config."""
        self.rewritten: set[str] = set()
        """The arrays that a config writes to without changing them."""
        self.put_off: list[str] = []
        """The integers that `poison` last left untested, as it had found an output. They may be indices."""
        self.small_steps: dict[str, Step] = {}
        """The arrays that get a small update in place."""

    def in_doubt(self, configs: Collection[Config]) -> set[str]:
        """The arrays that may hold these configs' answer from the start, and that no config has overwritten whole."""
        unchanged = {name for name, config in self._unchanged if config in configs}
        return (unchanged | self.rewritten) - self._copies.poisoned

    def suspects(self, outputs: Mapping[str, Any], awaited: Collection[str]) -> list[str]:
        """Outputs that hardly changed, and of `awaited` those that did not change at all and are not blank."""
        dtypes, found = self._observer.dtypes, []
        awaited = self._without_indices(awaited, outputs)
        # Poison in an index is the likeliest to do harm, so integers go last.
        for name in sorted(dtypes, key=lambda name: not rtol_of(dtypes[name])):
            is_table = name in self._copies.tables and not rtol_of(dtypes[name])
            # A config that changes nothing is always looked into.
            is_due = self._tests[name] < _TESTS or (not outputs and rtol_of(dtypes[name]))
            testable = is_due and name not in self._copies.poisoned and not is_table
            if testable and self._observer.is_wanted(name) and (name in outputs or name in awaited):
                self._tests[name] += 1
                start = self._observer.original(name)
                if _resembles(outputs[name], start) if name in outputs else not data.is_blank(self._observer, name):
                    found.append(name)
        return found

    def poison(self, candidate: Candidate, outputs: Mapping[str, Any], suspects: list[str]) -> bool:
        """From now on, poison each suspect that the candidate overwrites whole without reading it.

        Of the others, note those that it leaves as they were or moves by a small step. Returns whether any is poisoned.
        """
        kept, found = self._observer.keep(outputs), False
        self.put_off = []
        for name in suspects:
            if found and name not in outputs and not rtol_of(self._observer.dtypes[name]):
                self.put_off.append(name)
                continue
            try:
                again = self._observer.observe(candidate, (name,))
            except Failure:
                self._tests[name] = _TESTS
                continue
            before = kept if name in kept else {**self._observer.keep_untouched([name]), **kept}
            if not self._observer.difference(before, again, candidate.tolerance):
                self._copies.poisoned.add(name)
                self._observer.note_writes([name])
                found = True
            elif name in kept and name in again and name not in self.small_steps:
                step = _small_step(self._observer.original(name), kept[name].value, again[name])
                self.small_steps |= {name: step} if step else {}
        # Once an output has been found, the arrays that did not change at all are taken for inputs.
        self._unchanged = {(name, config) for name, config in self._unchanged if name in kept or not found}
        for name in suspects:
            start = self._observer.untouched(name)
            if not (kept[name].mismatch(start, candidate.tolerance) if name in kept else found):
                self._unchanged.add((name, candidate.config))
        return found

    def poison_by_any(self, candidates: Sequence[Candidate], names: Collection[str]) -> None:
        """The same, with one candidate after another for as long as any of these arrays is left.

        Integers are not tried, as they may be indices that it reads too.
        """
        self.rewritten.update(names)
        names = [name for name in names if rtol_of(self._observer.dtypes[name])]
        for candidate in candidates[:_TESTS]:
            if left := [name for name in names if name not in self._copies.poisoned]:
                with contextlib.suppress(Failure):
                    self.poison(candidate, self._observer.observe(candidate), left)

    def _without_indices(self, awaited: Collection[str], outputs: Mapping[str, Any]) -> Collection[str]:
        """Where any array may be the output, a blank one of floats is the likeliest. Integers are then inputs."""
        observer = self._observer
        if observer.wanted is None and all(name in awaited for name in observer.dtypes):
            floats = data.float_arrays(observer)
            if any(name not in outputs and data.is_blank(observer, name) for name in floats):
                return [name for name in awaited if name in observer.dtypes and rtol_of(observer.dtypes[name])]
        return awaited


def rewritten_by(observer: Observer, candidate: Candidate) -> list[str]:
    """The arrays that look like inputs, as no run has changed them, though this config writes them."""
    written, floats = observer.written, data.float_arrays(observer)
    unchanged = [name for name in observer.dtypes if name not in written and not data.is_blank(observer, name)]
    if any(map(observer.is_wanted, unchanged)) and (marked := [name for name in unchanged if name in floats]):
        integers = [name for name in unchanged if not rtol_of(observer.dtypes[name])]
        # The code may refuse marks everywhere, as if it needs a sum of exactly 1.
        for everywhere in (True, False):
            with contextlib.suppress(Failure, *NO_ROOM):
                return list(filter(observer.is_wanted, observer.find_written(candidate, marked, integers, everywhere)))
    return []


def _resembles(result: Any, start: Any) -> bool:
    """Whether over a quarter of the elements are not zero and hardly changed."""
    import numpy

    if not hasattr(start, "detach"):  # NumPy's arrays need no torch.
        result, start = numpy.asarray(result).real.astype(float), start.real.astype(float)
    else:
        result, start = (each.real if each.is_complex() else each for each in map(as_tensor, (result, start)))
    count = math.prod(start.shape)
    result, start = (each.reshape(-1)[:: 1 + count // _SAMPLE] for each in (result, start))
    if hasattr(start, "detach"):
        result, start = result.to(start.device).float(), start.float()
    with numpy.errstate(invalid="ignore"):
        return bool(4 * int((abs(result - start) < _LITTLE * abs(start)).sum()) > len(start))


def _small_step(start: Any, end: Any, from_poison: Any) -> Step | None:
    """The update of an array, if that is small beside its values. An update reads what it changes."""
    import torch

    tensors = [as_tensor(each) for each in (start, end, from_poison)]
    if not tensors[0].is_floating_point():
        return None
    # A few rows of a large table may be all that changes.
    for chunks in zip(*(each.reshape(-1).split(_CHUNK) for each in tensors), strict=True):
        old, new, other = (data.widened(each.to(chunks[0].device)) for each in chunks)
        if new.equal(old):
            continue
        is_read = ~((other - new).abs() <= _LITTLE * new.abs())
        if step := _median_size((new - old)[is_read]):
            size = _median_size(old)
            # Below its normal numbers, a type rounds by more than its tolerance allows.
            step = max(step, 4 * torch.finfo(tensors[0].dtype).smallest_normal)
            return Step(step, size) if step < _LITTLE * size else None
    return None


def _median_size(values: Any) -> float:
    """Zeros and values that are not finite do not count. With no others, it is 0."""
    sizes = values[(values != 0) & values.isfinite()].abs()
    return float(sizes[:: 1 + len(sizes) // _SAMPLE].median()) if len(sizes) else 0.0
