"""What counts as an output of a run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..arguments.packed_call import extras_of, fingerprints

RETURN = "return"
"""The name of the output that a call returns."""


COMPARABLE = (list, dict, set, bytearray)
"""Arguments of these types count as outputs when a call changes them."""


Trace = tuple[int, int]
"""The checksums of the arena before and after a run."""


def call_and_watch(call: Callable[[], Any], names: Sequence[str], values: Sequence[Any]) -> tuple[dict[str, Any], bool]:
    """A call's outputs other than arrays written in place, and whether it changed any argument but those."""
    before = fingerprints(names, values)
    extras = [{"grad": None, **extras_of(value)} for value in values]
    returned = call()
    after = fingerprints(names, values)
    changed = {name: value for name, value in zip(names, values, strict=True) if before.get(name) != after.get(name)}
    outputs: dict[str, Any] = {name: value for name, value in changed.items() if isinstance(value, COMPARABLE)}
    for name, value, earlier in zip(names, values, extras, strict=True):
        now = extras_of(value)
        outputs.update({f"{name}.{key}": now.get(key) for key, old in earlier.items() if now.get(key) is not old})
    return outputs if returned is None else {**outputs, RETURN: returned}, bool(changed or outputs)
