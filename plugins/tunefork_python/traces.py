"""Tells whether a call that has failed left anything behind, so that it must not be made again."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterable
from typing import Any

from tunefork.kit import boundary, find_arrays

from .internals import tracing


class BeforeCall:
    """Copies of a call's arrays, and the state of the random generators, from just before the call.

    Contents are compared, as PyTorch's version counters miss what a kernel writes. If there is no room for the copies,
    the call counts as having left a trace.
    """

    def __init__(self, arguments: Iterable[Any]) -> None:
        self._arrays = list(find_arrays(arguments))
        self._copies: list[Any] | None = None
        with contextlib.suppress(Exception), boundary():
            self._state = self._read_state()
            self._copies = [each.detach().clone() if hasattr(each, "detach") else each.copy() for each in self._arrays]

    def still_holds(self) -> bool:
        with contextlib.suppress(Exception), boundary():
            if self._copies is not None and self._state == self._read_state():
                return all(map(_is_same, self._arrays, self._copies))
        return False

    def _read_state(self) -> list[object]:
        state: list[object] = [*map(tracing.version_of, self._arrays), random.getstate()]
        if (numpy_random := sys.modules.get("numpy.random")) is not None:
            _, keys, *position = numpy_random.get_state()
            state += [keys.tobytes(), *position]
        if (torch := sys.modules.get("torch")) is not None:
            cards = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
            state += [each.get_state().tolist() for each in (torch.default_generator, *cards)]
        return state


def _is_same(array: Any, copy: Any) -> bool:
    return bool(array.shape == copy.shape and ((array == copy) | ((array != array) & (copy != copy))).all())
