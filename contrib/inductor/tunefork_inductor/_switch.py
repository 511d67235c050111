"""Turns the takeover of Inductor on and off."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tunefork import Heuristic, UsageError

from ._advisor import Advisor
from ._internals import hooks

_CANDIDATES = 3


def enable(
    *,
    candidates: int = _CANDIDATES,
    compile_ahead: bool = True,
    store: str | os.PathLike[str] | bool | None = None,
    mode: str | None = None,
    bucket: str | None = None,
    heuristics: Sequence[str | Heuristic] | str | Heuristic | None = None,
) -> None:
    """Have `torch.compile(mode="max-autotune")` take its GEMM candidates from tunefork, in all threads.

    It imports Inductor. A second call replaces the settings.

    Args:
        candidates: How many configs of a Triton template are timed, beside ATen, for a shape that is not stored.
        compile_ahead: Start Inductor's compile workers now, and have them compile what its coordinate descent is
            about to time.
        store, mode, bucket, heuristics: As for `tunefork.autotune`.
    """
    if type(candidates) is not int or candidates < 1:
        raise UsageError(f"candidates must be a whole number of at least 1, not {candidates!r}")
    if not isinstance(compile_ahead, bool):
        raise UsageError(f"compile_ahead must be True or False, not {compile_ahead!r}")
    advisor = Advisor(candidates, {"store": store, "mode": mode, "bucket": bucket, "heuristics": heuristics})
    is_on = advisor.mode != "off"  # Reading it checks all the settings, so that a mistake shows here.
    hooks.attach(advisor if is_on else None, compile_ahead)


def disable() -> None:
    """Leave later compiles to Inductor. What is compiled already stays as it is."""
    hooks.attach(None, compile_ahead=False)


def enable_unless_decided() -> None:
    if not hooks.decided:
        enable()
