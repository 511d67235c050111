"""Records the GPU's kernels: in a block of a program, or in each process of a command from its first use of a GPU.

Such a command names a folder in the session. Each process leaves its part there, and `gather` adds them up.
"""

from __future__ import annotations

import bisect
import contextlib
import json
import os
import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import attrs

from ..._errors import TuneforkError, UsageError, describe
from ..._model.problem import Adapter
from ..._plugins.registry import installed
from ..._run.environment import session
from ..._system.boundary import SPAN_LISTENERS
from ..._system.files import replace_file
from ..._system.internals import torch_profiler
from ..._system.workers import in_worker
from .results import KernelTime, Profile
from .shapes import forget_calls
from .standing import forget_switches, with_standing


class _Recording:
    """One stretch of the profiler's work. It begins as it is made."""

    def __init__(self) -> None:
        self._stop = torch_profiler.start()
        forget_calls()
        forget_switches()
        self._spans: list[tuple[int, int]] = []
        SPAN_LISTENERS.append(self._note_tuning)

    def _note_tuning(self, start_ns: int, end_ns: int) -> None:
        while self._spans and self._spans[-1][1] >= start_ns:  # Another thread's, or one within this.
            start_ns = min(start_ns, self._spans.pop()[0])
        self._spans.append((start_ns, end_ns))

    def end(self) -> Profile:
        SPAN_LISTENERS.remove(self._note_tuning)
        calls, times_ns = Counter[str](), Counter[str]()
        edges = [edge for span in self._spans for edge in span]
        for activity in self._stop():
            if not bisect.bisect(edges, activity.launched_ns) % 2:
                calls[activity.name] += 1
                times_ns[activity.name] += activity.duration_ns
        known = {name: about for each in installed(Adapter).values() for name, about in each.loaded_kernels().items()}
        lines = (KernelTime(name, calls[name], times_ns[name] / 1000) for name in calls)
        return Profile.of(with_standing(line, *known[line.name]) if line.name in known else line for line in lines)


@attrs.define
class _Process:
    """What this process is recording for a command."""

    whole: _Recording | None = None
    name: str = ""
    """That of its file in the folder."""
    has_blocks: bool = False


_PROCESS = _Process()


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Measure each kernel that this process runs on a GPU during the block, less those of tuning itself.

    The `Profile` is filled in as the block ends. Under `tunefork profile` and `tunefork optimize`, a program that has
    such blocks is measured only in them.

    Raises:
        UsageError: There is no GPU, or PyTorch's profiler is in use.
        TuneforkError: The profiler lost some of the block.
    """
    if not torch_profiler.has_gpu():
        raise UsageError("profile() needs a GPU that PyTorch finds, and torch must have been imported")
    _PROCESS.has_blocks = True
    try:
        _end_whole()
        recording = _Recording()
    except RuntimeError as error:
        raise UsageError(f"profile() cannot start: {error}") from None
    found = Profile()
    try:
        yield found
    finally:
        try:
            found.kernels = recording.end().kernels
        except RuntimeError as error:
            raise TuneforkError(f"the block could not be profiled: {error}") from None
        _leave(uuid.uuid4().hex, in_block=True, kernels=list(map(attrs.asdict, found.kernels)))


def record_process() -> None:
    """In a process of a command that is profiled, once it has imported torch."""
    torch_profiler.once_gpu_is_used(_begin)


def _begin() -> None:
    if in_worker() or _PROCESS.has_blocks:
        return
    import multiprocessing.util

    # Without this process's part, the others' would pass for the whole. So an error stands in for it until it ends.
    _PROCESS.name = uuid.uuid4().hex
    if threading.current_thread() is not threading.main_thread():
        _leave(_PROCESS.name, error="a process first used the GPU on another thread than its main one")
        return
    _leave(_PROCESS.name, error="a process that used the GPU was killed, or is still running")
    try:
        _PROCESS.whole = _Recording()
    except Exception as error:  # The program would take it for a fault of the GPU's.
        _leave(_PROCESS.name, error=describe(error))
    # Unlike `atexit`, this also runs in a child that `multiprocessing` has forked.
    multiprocessing.util.Finalize(None, _end_whole, exitpriority=0)


def _end_whole() -> None:
    if _PROCESS.whole is not None and threading.current_thread() is threading.main_thread():
        whole, _PROCESS.whole = _PROCESS.whole, None
        try:
            _leave(_PROCESS.name, kernels=list(map(attrs.asdict, whole.end().kernels)))
        except Exception as error:
            _leave(_PROCESS.name, error=describe(error))


def _leave(name: str, **part: object) -> None:
    if (folder := session().get("profile")) and os.path.isdir(folder) and not in_worker():
        replace_file(Path(folder, f"{name}.json"), json.dumps(part).encode())


def gather(folder: Path) -> Profile:
    """What the processes of a command have left in the folder. If any has blocks, only those count."""
    parts = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    parts = [part for part in parts if part.get("in_block")] or parts
    if errors := [part["error"] for part in parts if "error" in part]:
        raise TuneforkError(f"the command could not be profiled: {errors[0]}. Put a part of it in tunefork.profile()")
    return Profile.of(KernelTime(**line) for part in parts for line in part["kernels"])
