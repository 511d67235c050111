"""The user's reference: what it wrote and returned, and whether a candidate did the same."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tunefork.kit import Failure

from .compare import Expected, is_array
from .services import RETURN
from .tolerance import Tolerance


class Reference:
    def __init__(self, outputs: Mapping[str, Any], order: Sequence[str] | None) -> None:
        """`order` names the arguments that stand for returned values, if the user said which."""
        self.writes = {name: Expected(value) for name, value in outputs.items() if name != RETURN}
        returned = outputs.get(RETURN)
        self._returned = None if returned is None else Expected(returned)
        several = isinstance(returned, tuple) or (
            isinstance(returned, list) and returned and all(map(is_array, returned))
        )
        self._values = [Expected(value) for value in returned if value is not None] if several else []  # type: ignore[union-attr]
        self._order = order

    @property
    def silent(self) -> bool:
        return not self.writes and self._returned is None

    def lacks(self, outputs: Mapping[str, Any]) -> bool:
        """Whether a candidate has too few outputs for the values that the reference returned."""
        return self._returned is not None and RETURN not in outputs and len(outputs) < max(1, len(self._values))

    def verify(self, outputs: Mapping[str, Any], untouched: Callable[[str], Any], tolerance: Tolerance) -> set[str]:
        """The names of the outputs that match the reference. Raises if one does not."""
        for name, expected in self.writes.items():
            actual = outputs[name] if name in outputs else untouched(name)
            if problem := expected.mismatch(actual, tolerance):
                raise Failure("wrong", f"{name} {problem}" + ("" if name in outputs else "; it was never written"))
        if self.writes and not outputs:
            raise Failure("wrong", f"nothing was written, but the reference writes {', '.join(self.writes)}")
        if self._returned is None:
            return set(self.writes)
        if RETURN in outputs:
            if problem := self._returned.mismatch(outputs[RETURN], tolerance):
                raise Failure("wrong", f"the return value {problem}")
            return {*self.writes, RETURN}
        if self._order is not None:
            outputs = {name: outputs[name] if name in outputs else untouched(name) for name in self._order}
        self._order = self._match(outputs, tolerance)
        return {*self.writes, *self._order}

    def _match(self, written: Mapping[str, Any], tolerance: Tolerance) -> list[str]:
        """Find each returned value among the written arguments, in order. Scratch buffers between them are skipped."""
        assert self._returned is not None
        names, matched = iter(written), []
        for expected in self._values or [self._returned]:
            problem = None
            for name in names:
                actual, wanted = written[name], expected.value
                if is_array(actual) and is_array(wanted) and math.prod(actual.shape) == math.prod(wanted.shape):
                    actual = actual.reshape(wanted.shape)
                if (found := expected.mismatch(actual, tolerance)) is None:
                    matched.append(name)
                    break
                if problem is None or "has shape" in problem:
                    problem = f"{name} {found}"
            else:
                raise Failure("wrong", problem or "the reference returns a value that was neither returned nor written")
        return matched
