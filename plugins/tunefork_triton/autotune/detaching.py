"""Cuts a call loose from the program, so that it can be tuned later.

Its tensors are copied. The user's functions are the harder part: by then, the variables that a grid reads hold another
call's values, and a hook that zeroes a tensor of its own would do so in the middle of the program's work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import attrs

from tunefork import Problem
from tunefork.kit import Call, Snapshot, Unrepeatable

from .. import record, sources
from ..closures import frozen, is_closed
from ..hooks.grids import Grid
from ..internals import autotuner, jit, source_keys


def detach(call: Call, widest: Call, problem: Problem) -> Callable[[], Call]:
    """See `Tuner.detach`. `widest` is the call with every config that may be tried."""
    kernel = autotuner.layers(call.fn)[-1]
    for role, function in (*users_hooks(widest), ("reference", problem.reference)):
        if not is_closed(function, call.fn):
            raise Unrepeatable(f"its {role} uses more than its arguments")
    grid, is_compiled = _frozen_grid(widest, problem), not jit.is_interpreted(kernel)
    memory: list[Any] = []
    args, kwargs = _split(call.args, memory), {name: _split(value, memory) for name, value in call.kwargs.items()}
    # Numbers go along only to be told from addresses.
    values = attrs.evolve(problem, args=tuple(memory), kwargs={}, parameters=())
    makes_pointers = sources.makes_pointers(kernel)
    snapshot = Snapshot(values, by_address=True, makes_pointers=makes_pointers, may_wait=not call.is_retune)
    blank = attrs.evolve(call, args=(), kwargs={}, grid=grid)
    if is_compiled:
        source_keys.remember(kernel)

    def restore() -> Call:
        if is_compiled:
            source_keys.refuse_if_changed(kernel)
        copies = snapshot.arguments()[0]
        return attrs.evolve(
            blank, args=_joined(args, copies), kwargs={k: _joined(v, copies) for k, v in kwargs.items()}
        )

    return restore


@attrs.frozen
class _Copied:
    """Stands for the value at this index of a snapshot."""

    index: int


def _split(value: Any, memory: list[Any]) -> Any:
    """The value, less what may point to memory. Its constants stay the same objects, as they may count by identity."""
    if isinstance(value, tuple):
        return jit.tuple_like(value, [_split(item, memory) for item in value])
    if type(value) is int or (hasattr(getattr(value, "base", value), "data_ptr") and not isinstance(value, type)):
        memory.append(value)
        return _Copied(len(memory) - 1)
    return value


def _joined(value: Any, copies: Any) -> Any:
    if isinstance(value, tuple):
        return jit.tuple_like(value, [_joined(item, copies) for item in value])
    return copies[value.index] if isinstance(value, _Copied) else value


def users_hooks(call: Call) -> Iterator[tuple[str, Any]]:
    """Those that a search runs, each after its role."""
    owner = call.fn
    listed = [*owner.configs, *(each.origin for each in (call.space if call.space.explicit else ())), call.default]
    hooks = {id(hook): hook for config in listed if (hook := getattr(config, "pre_hook", None)) is not None}
    yield from (("pre_hook", hook) for hook in hooks.values())
    yield from ((name, hook) for name in ("pre_hook", "post_hook") if autotuner.is_users(hook := getattr(owner, name)))
    yield from (("pre-run hook", hook) for hook in getattr(autotuner.layers(owner)[-1], "pre_run_hooks", ()))


def _frozen_grid(call: Call, problem: Problem) -> Any:
    """A grid that will give what the call's gives now: a copy of the function, or else a table of its values."""
    if not callable(call.grid):
        return tuple(int(size) for size in call.grid)
    if (copy := frozen(call.grid)) is not None:
        return copy[0]
    if Grid(problem).writes:
        raise Unrepeatable("its grid function writes to a tensor")
    try:
        return record.rebuild_grid(record.note_grid(call))
    except Exception as error:
        raise Unrepeatable(f"its grid cannot be worked out for every config: {error}") from None
