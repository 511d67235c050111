"""Finds outputs that held the answer before the launch, where a config that skips elements would pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from ..failure import Failure
from .compare import Expected, as_tensor
from .observer import Candidate, Observer, keep
from .tolerance import rtol_of

# An array is tested with this many candidates, as the first ones may be wrong.
_TESTS = 8


class PrefilledOutputs:
    """Tests which outputs held the answer from the start, and has those poisoned. Each judge has one."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._copies = observer, observer.copies
        self._tests: Counter[str] = Counter()

    def suspects(self, outputs: Mapping[str, Any], awaited: Collection[str]) -> list[str]:
        """Outputs that hardly changed, and of `awaited` those that did not change at all."""
        slots, found = self._copies.slots, []
        # Poison in an index is the likeliest to do harm, so integers go last.
        for name in sorted(slots, key=lambda name: not rtol_of(slots[name].dtype)):
            testable = name not in self._copies.poisoned and self._tests[name] < _TESTS
            if testable and self._observer.is_wanted(name) and (name in outputs or name in awaited):
                self._tests[name] += 1
                if name not in outputs or _resembles(outputs[name], self._copies.original(name)):
                    found.append(name)
        return found

    def poison(self, candidate: Candidate, outputs: Mapping[str, Any], suspects: list[str]) -> bool:
        """From now on, poison each suspect that the candidate overwrites whole without reading it."""
        kept, found = keep(outputs), False
        for name in suspects:
            if found and name not in outputs and not rtol_of(self._copies.slots[name].dtype):
                continue
            try:
                again = self._observer.observe(candidate, (name,))
            except Failure:
                self._tests[name] = _TESTS
                continue
            before = kept if name in kept else {name: Expected(self._copies.original(name)), **kept}
            if not self._observer.difference(before, again, candidate.tolerance):
                self._copies.poisoned.add(name)
                found = True
        return found


def _resembles(result: Any, start: Any) -> bool:
    """Whether over a quarter of the elements are not zero and hardly changed."""
    result, start = as_tensor(result), as_tensor(start)
    if start.is_complex():
        result, start = result.real, start.real
    result, start = (tensor.reshape(-1)[:: 1 + start.numel() // 65536].float() for tensor in (result, start))
    return bool(4 * int(((result - start).abs() < 0.06 * start.abs()).count_nonzero()) > start.numel())
