"""Triton's hash of a kernel's source, worked out on copies of the kernel and of all that it calls.

Triton works the hash out once, at the first launch, and from then on holds the kernel to the globals of that moment. So
a compile that is made ahead of that launch must not fix the hash, and one that is made long after it must not use code
that the hash does not stand for. Either would file a binary under the name of another.
"""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import importlib
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from tunefork.kit import Unrepeatable

from . import jit

_COPIES: contextvars.ContextVar[Copies | None] = contextvars.ContextVar("copies", default=None)
_AT_THE_CALL: weakref.WeakKeyDictionary[Any, tuple[str, str]] = weakref.WeakKeyDictionary()
"""For each kernel, its own hash, and the `present_key` that it had when it was first launched with that."""
_LOCK = threading.Lock()


class Copies:
    """Stand-ins for jitted functions. With `afresh`, also for those whose hash is fixed already."""

    def __init__(self, afresh: bool) -> None:
        self._afresh = afresh
        self._by_id: dict[int, tuple[Any, Any]] = {}

    def of(self, function: Any) -> Any:
        if not isinstance(function, jit.SOURCE_CARRIER) or vars(function).get("_made_by") is self:
            return function
        if not self._afresh and getattr(function, "hash", None) is not None:
            return function
        if id(function) not in self._by_id:  # To hash a function would fix its key.
            stand_in = copy.copy(function)
            vars(stand_in).update(hash=None, used_global_vals={}, _hash_lock=threading.RLock(), _made_by=self)
            self._by_id[id(function)] = (function, stand_in)
        return self._by_id[id(function)][1]

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """On this thread, Triton asks the stand-ins for their hashes."""
        with _LOCK:
            _redirect()
        token = _COPIES.set(self)
        try:
            yield
        finally:
            _COPIES.reset(token)


def present_key(kernel: Any) -> str:
    """The hash that the kernel would get if nothing had been launched yet."""
    with Copies(afresh=True).in_use():
        return str(kernel.cache_key)


def remember(kernel: Any) -> None:
    """Note the code of a kernel that the program is launching now."""
    if _AT_THE_CALL.get(kernel, ("",))[0] != kernel.cache_key:
        _AT_THE_CALL[kernel] = (kernel.cache_key, present_key(kernel))


def refuse_if_changed(kernel: Any) -> None:
    """Raise if the program has changed a constant or a function that the kernel uses, since `remember`."""
    if _AT_THE_CALL.get(kernel) != (kernel.cache_key, present_key(kernel)):
        raise Unrepeatable(f"the code of {kernel.fn.__name__} has changed since it was launched")


@functools.cache
def _redirect() -> None:
    finder = importlib.import_module("triton.runtime.jit").DependenciesFinder
    key_of, add_to_hash = vars(jit.SOURCE_CARRIER)["cache_key"].fget, finder._update_hash

    def stand_in(function: Any) -> Any:
        return function if (copies := _COPIES.get()) is None else copies.of(function)

    jit.SOURCE_CARRIER.cache_key = property(lambda self: key_of(stand_in(self)))
    finder._update_hash = lambda self, function: add_to_hash(self, stand_in(function))
