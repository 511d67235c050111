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

import triton.language as tl

from tunefork.kit import Unrepeatable

from . import jit

_COPIES: contextvars.ContextVar[Copies | None] = contextvars.ContextVar("copies", default=None)
_AT_THE_CALL: weakref.WeakKeyDictionary[Any, tuple[str, str]] = weakref.WeakKeyDictionary()
"""For each kernel, its own hash, and the code that it had when it was first launched with that."""
_LOCK = threading.Lock()


class Copies:
    """Stand-ins for jitted functions. Each works out its hash anew, when it is first asked for it."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[Any, Any]] = {}
        """Each function and its stand-in. To hash a function would fix its key."""

    def of(self, function: Any) -> Any:
        if not isinstance(function, jit.SOURCE_CARRIER) or vars(function).get("_made_by") is self:
            return function
        if id(function) not in self._by_id:
            stand_in = copy.copy(function)
            vars(stand_in).update(hash=None, used_global_vals={}, _hash_lock=threading.RLock(), _made_by=self)
            self._by_id[id(function)] = (function, stand_in)
            self._made(function)
        return self._by_id[id(function)][1]

    def _made(self, function: Any) -> None:
        """Hear of a new stand-in."""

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


class LastingCopies(Copies):
    """Stand-ins that serve one kernel after another, in the order of their launches.

    In Triton 3.6, a kernel's hash depends on whether the functions that it calls have been hashed already. Where
    a kernel with no autotuner was the first to call one, the hash may differ, and the early compile is then wasted.
    """

    def __init__(self) -> None:
        super().__init__()
        self._made_from: dict[int, str] = {}
        """The code that each of the user's functions had when its stand-in was made."""

    def are_outdated_for(self, kernel: Any) -> bool:
        """Whether the program has changed the kernel, or a function that it calls, since its stand-in was made."""
        with (reached := Copies()).in_use():
            _ = kernel.cache_key
        known = [function for function, _ in reached._by_id.values() if id(function) in self._made_from]
        return any(_present_code(function) != self._made_from[id(function)] for function in known)

    def clear(self) -> None:
        self._by_id.clear()
        self._made_from.clear()

    def _made(self, function: Any) -> None:
        if not function.fn.__module__.startswith("triton."):
            self._made_from[id(function)] = _present_code(function)


def _present_code(kernel: Any) -> str:
    """The hash that the kernel would get if nothing had been launched yet, and the globals that it may leave out."""
    with (copies := Copies()).in_use():
        key, used = kernel.cache_key, copies.of(kernel).used_global_vals
    return repr([key, *(value for value, _ in used.values() if isinstance(value, tl.constexpr | tl.dtype))])


def remember(kernel: Any) -> None:
    """Note the code of a kernel that the program is launching now."""
    if _AT_THE_CALL.get(kernel, ("",))[0] != kernel.cache_key:
        _AT_THE_CALL[kernel] = (kernel.cache_key, _present_code(kernel))


def refuse_if_changed(kernel: Any) -> None:
    """Raise if the program has changed a constant or a function that the kernel uses, since `remember`."""
    if _AT_THE_CALL.get(kernel) != (kernel.cache_key, _present_code(kernel)):
        raise Unrepeatable(f"the code of {kernel.fn.__name__} has changed since it was launched")


@functools.cache
def _redirect() -> None:
    finder = importlib.import_module("triton.runtime.jit").DependenciesFinder
    key_of, add_to_hash = vars(jit.SOURCE_CARRIER)["cache_key"].fget, finder._update_hash

    def stand_in(function: Any) -> Any:
        return function if (copies := _COPIES.get()) is None else copies.of(function)

    jit.SOURCE_CARRIER.cache_key = property(lambda self: key_of(stand_in(self)))
    finder._update_hash = lambda self, function: add_to_hash(self, stand_in(function))
