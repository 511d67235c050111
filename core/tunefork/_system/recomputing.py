"""Knows whether autograd may still run a call again that has had an interim config."""

from __future__ import annotations

import contextlib
import types
import weakref
from time import monotonic

# A hook that is not PyTorch's own, and that lives longer than this, serves the whole program and not one graph.
MAX_GRAPH_S = 600.0


class Recomputing:
    """The saved-tensor hooks of graphs in which an interim config has run. It is true while one of those is alive.

    Activation checkpointing runs such a call again, and pairs the tensors of the two runs by their order alone. So no
    config may change until then. A graph holds its hook, but a program may hold one too, as for offloading.
    """

    def __init__(self) -> None:
        self._hooks: dict[int, tuple[weakref.ref[object], float]] = {}
        """By id: each hook, and the time until which it counts."""

    def add(self, hook: object) -> None:
        if id(hook) in self._hooks or _is_stateless(hook):
            return
        at, is_pytorchs = id(hook), getattr(hook, "__module__", None) == "torch.utils.checkpoint"
        with contextlib.suppress(TypeError):  # A built-in function recomputes nothing.
            held = weakref.ref(hook, lambda _: self._hooks.pop(at, None))
            self._hooks[at] = held, float("inf") if is_pytorchs else monotonic() + MAX_GRAPH_S

    def __bool__(self) -> bool:
        return bool(self._hooks) and any(monotonic() < until for _, until in self._hooks.copy().values())


def _is_stateless(hook: object) -> bool:
    """Whether it is a module's own function, which was made for no particular graph."""
    return isinstance(hook, types.FunctionType) and hook.__globals__.get(hook.__name__) is hook
