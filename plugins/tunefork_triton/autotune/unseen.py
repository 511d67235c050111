"""Hides from the program what runs in its own process for tuning: pruners, hooks, and Triton's own timing."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tunefork import Adapter, Device, Problem, Space, lookup
from tunefork.kit import Backup, Randomness, Unrepeatable, boundary, find_addresses, is_capturing, warn_once

from ..hooks.skipped_writes import LostWrite
from ..hooks.steps import Hooks
from ..internals import autotuner


@contextlib.contextmanager
def unseen() -> Iterator[None]:
    """The program's modes do not see the block, and its draws do not count. A capture forbids touching generators."""
    with boundary(), contextlib.nullcontext() if is_capturing() else Randomness().apart():
        yield


def time_as_triton(owner: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A config's times by Triton's own procedure, whose launches on the caller's tensors are then undone.

    If they could not be undone, nothing is launched and every config gets the same time, so that the first wins.
    """
    values, backup = (*args, *kwargs.values()), Backup()
    with unseen():
        try:
            if any(find_addresses(values, makes_pointers=True)):
                raise Unrepeatable("its arguments hold addresses")
            _make_skipped_writes(owner, config, args, kwargs)
            backup.cover(values)
        except LostWrite:
            raise
        except Unrepeatable as error:
            warn_once(f"{owner.base_fn.__name__} is launched with its first config: {error}")
            return [1.0] * 3
        try:
            return autotuner.STOCK_BENCH(owner, *args, config=config, **kwargs)
        finally:
            backup.restore()


def _make_skipped_writes(owner: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """What a config's hooks and grid write only once must be there before the backup, or it is undone for good."""
    problem = Problem(
        name=owner.base_fn.__name__,
        fn=owner,
        adapter=lookup(Adapter, "triton"),
        space=Space.of([config]),
        device=Device("unknown"),  # There may be no provider to describe it, and hooks do not ask.
        args=tuple(args),
        kwargs={name: value for name, value in kwargs.items() if name not in ("grid", "warmup")},
        parameters=tuple(owner.arg_names),
        grid=kwargs.get("grid"),
    )
    Hooks(problem).make_skipped_writes(next(iter(problem.space)))
