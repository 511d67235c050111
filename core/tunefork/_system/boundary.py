"""The boundary between a program and the tuning that one of its calls sets off.

Tuning runs on the calling thread, so that it may use the locks and the autograd engine that the call holds. The
boundary hides it from what the program has set up on that thread, and keeps the program's signals and forks whole.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .internals import torch_state
from .slices import slices

# The longest that a fork waits for tuning to come to a point where it is safe.
_FORK_WAIT_S = 60.0
# Room enough for a `struct sigaction`, which is only kept and put back.
_SIGACTION_BYTES = 256
# The kit's folder starts with the same name.
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_TUNING: set[int] = set()
"""The threads that are inside the boundary."""
SPAN_LISTENERS: list[Callable[[int, int], object]] = []
"""Each is told when a thread of the program began and ceased to wait for tuning, in nanoseconds of `time.time_ns`."""


@contextlib.contextmanager
def boundary() -> Iterator[None]:
    """All tuning runs inside this. It may be nested."""
    if (thread := threading.get_ident()) in _TUNING:
        yield
        return
    _TUNING.add(thread)
    try:
        with tuning_span(), _signals_passed_on(), torch_state.set_aside():
            yield
    finally:
        _TUNING.discard(thread)


@contextlib.contextmanager
def tuning_span() -> Iterator[None]:
    """What is launched on a device during this block is not the program's own work, so a profile leaves it out."""
    started = time.time_ns()
    try:
        yield
    finally:
        for listener in () if slices.in_helper else list(SPAN_LISTENERS):
            listener(started, time.time_ns())


def in_boundary() -> bool:
    """Whether this thread is tuning."""
    return threading.get_ident() in _TUNING


class _Signalled(KeyboardInterrupt):
    """Stands for what a signal handler raised. Tuning ends on it as on Ctrl-C, and never takes it for its own fault."""


@contextlib.contextmanager
def _signals_passed_on() -> Iterator[None]:
    """What one of the program's signal handlers raises in the block comes out of the block, and nothing else does."""
    raised: list[BaseException] = []
    is_inside = True

    def guarded(handler: Callable[[int, FrameType | None], Any]) -> Callable[[int, FrameType | None], Any]:
        def guard(number: int, frame: FrameType | None) -> None:
            try:
                handler(number, frame)
            except BaseException as error:
                if not is_inside:  # The program has kept this guard, in a handler of its own.
                    raise
                raised.append(error)
                raise _Signalled from None

        return guard

    guards = {}
    try:
        for number in signal.valid_signals() if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)) and handler is not signal.default_int_handler:
                guards[number] = (handler, guarded(handler))
                _set_python_handler(number, guards[number][1])
        yield
    except BaseException:
        if not raised:
            raise
    finally:
        is_inside = False
        for number, (handler, guard) in guards.items():
            if signal.getsignal(number) is guard:
                _set_python_handler(number, handler)
    if raised:
        raise raised[0]


def _set_python_handler(number: int, handler: Callable[[int, FrameType | None], Any]) -> None:
    """As `signal.signal`, but what the kernel does stays: asyncio, faulthandler and native libraries change that."""
    libc, action = ctypes.CDLL(None), ctypes.create_string_buffer(_SIGACTION_BYTES)
    libc.sigaction(number, None, action)
    signal.signal(number, handler)
    libc.sigaction(number, action, None)


def _before_fork() -> None:
    """Wait while another thread imports or starts a process for tuning.

    The child could never import that module, and would hold the pipe whose closing tells that the process has started.
    """
    until = time.monotonic() + _FORK_WAIT_S
    helpers = {thread.ident for thread in threading.enumerate() if thread.name.startswith("tunefork-")}
    others = (_TUNING | helpers) - {threading.get_ident()}
    while any(map(_is_unsafe_to_fork, others)) and time.monotonic() < until:
        time.sleep(0.01)


def _is_unsafe_to_fork(thread: int | None) -> bool:
    top = sys._current_frames().get(thread or 0)
    codes = [frame.f_code for frame, _ in traceback.walk_stack(top)] if top else []
    # An import of the program's own may have set off the tuning. It lies below the tuner's frames, and does not count.
    ours = [depth for depth, code in enumerate(codes) if code.co_filename.startswith(_PACKAGE)]
    return any(
        code.co_filename.startswith("<frozen importlib") or code.co_name == "_execute_child"
        for code in codes[: max(ours, default=len(codes))]
    )


def _after_fork() -> None:
    _TUNING.intersection_update({threading.get_ident()})


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
