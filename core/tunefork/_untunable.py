"""Whether a call is one that no candidate can run on, such as one that is being traced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ._adapters import Adapter
from ._registry import installed


def why_untunable(args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """The first reason that an adapter has, or None. Ask it while the caller's thread still has its own modes."""
    values = [*args, *kwargs.values()]
    return next(filter(None, (adapter.why_untunable(values) for adapter in installed(Adapter).values())), None)
