"""Which tuned functions a search is waiting for, so that a call of one of them starts no search and waits for none.

Each thread that works for a search has a table of them. A candidate takes its search's table to its worker.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

import attrs

Name = tuple[str, ...]
"""Where a tuned function's code stands, which is the same for its copies in all processes."""
Running = Mapping[Name, Mapping[str, Any] | None]
"""The config that each function is running with. A function has None while its reference or its provider runs."""

_BY_THREAD: dict[int, Running] = {}
# In a worker, every thread works for the candidate.
_ALL_THREADS = 0
# A thread that waits for another does so in one of these modules.
_WAITING = ("threading", "selectors", "torch.autograd.graph")
_IMPORTED_AS = uuid.uuid4()


def name_of(*functions: Any) -> Name:
    """The name of a function, or of the implementations that `choose` was given."""
    return tuple(map(_place_of, functions))


def running() -> Running:
    """The functions that this thread is inside of for a search. It is empty if the thread works for none."""
    if not _BY_THREAD:
        return {}
    return _BY_THREAD.get(threading.get_ident()) or _BY_THREAD.get(_ALL_THREADS) or {}


@contextlib.contextmanager
def entered(table: Running, thread: int | None = None) -> Iterator[None]:
    """Make `table` this thread's, for the block."""
    thread = threading.get_ident() if thread is None else thread
    outer, _BY_THREAD[thread] = _BY_THREAD.get(thread), table
    try:
        yield
    finally:
        if outer is None:
            _BY_THREAD.pop(thread, None)
        else:
            _BY_THREAD[thread] = outer


def running_elsewhere(*, waiting: bool) -> Running:
    """The tables of other threads that are now in a candidate or a reference, and may have given this one its work.

    With `waiting`, only of those that are blocked there until some thread is done.
    """
    found: dict[Name, Mapping[str, Any] | None] = {}
    stacks = sys._current_frames() if _BY_THREAD else {}
    for thread, table in _BY_THREAD.copy().items():
        top = stacks.get(thread)
        if top is None or (waiting and top.f_globals.get("__name__") not in _WAITING):
            continue
        if _is_inside(top, {place for name in table for place in name}):
            found.update(table)
    return found


@attrs.frozen
class Candidate:
    """The function under search, as a provider calls it. It travels to workers with the table of its search."""

    fn: Callable[..., Any]
    name: Name
    outer: Running = attrs.Factory(lambda: dict(running()))
    home: tuple[uuid.UUID, int] = attrs.Factory(lambda: _this_process())

    def bind(self, call: Callable[[], Any], config: Mapping[str, Any] | None) -> Callable[[], Any]:
        """Wrap a call of `fn`, so that calls of the tuned function inside it get the same config."""
        table = {**self.outer, self.name: config}
        if self.home != _this_process():
            return functools.partial(_in_worker, table, call)
        return functools.partial(_in_this_thread, table, call)


def _in_worker(table: Running, call: Callable[[], Any]) -> Any:
    """This is timed, so it is as short as can be. The worker runs nothing else, so the table can stay."""
    _BY_THREAD[_ALL_THREADS] = table
    return call()


def _in_this_thread(table: Running, call: Callable[[], Any]) -> Any:
    with entered(table):
        return call()


def _this_process() -> tuple[uuid.UUID, int]:
    """Processes on two hosts may have one number, and those forked from one server have one `_IMPORTED_AS`."""
    return _IMPORTED_AS, os.getpid()


def _is_inside(frame: FrameType | None, places: set[str]) -> bool:
    """Whether a stack is in one of these functions, and has not gone from there into a search."""
    while frame is not None and not str(frame.f_globals.get("__name__")).startswith("tunefork."):
        if _place(frame.f_globals, frame.f_code) in places:
            return True
        frame = frame.f_back
    return False


def _place_of(fn: Any) -> str:
    fn = inspect.unwrap(fn)
    if isinstance(fn, functools.partial):
        return _place_of(fn.func)
    for function in (fn, getattr(fn, "forward", None), type(fn).__call__):
        if inspect.isfunction(function := getattr(function, "__func__", function)):
            return _place(function.__globals__, function.__code__)
    return str(getattr(fn, "__qualname__", type(fn).__qualname__))


def _place(namespace: Mapping[str, Any], code: CodeType) -> str:
    """By the module's name, as a pickled function does not keep its file's."""
    return f"{namespace.get('__name__')}:{code.co_firstlineno}:{code.co_name}"


def _forget_other_threads() -> None:
    for thread in _BY_THREAD.keys() - {threading.get_ident(), _ALL_THREADS}:
        del _BY_THREAD[thread]


os.register_at_fork(after_in_child=_forget_other_threads)
