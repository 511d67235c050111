"""At a program's first kernel, starts to compile all the winners that it launched last time, so that they overlap."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import attrs

from ..._errors import log
from ..._model.config import Config
from ..._model.problem import Adapter
from ..._model.space import Space
from ..._plugins.registry import installed
from ..._run.plan import Plan
from ..._store.folders import PinnedKeyFolder
from ..._store.launches import MAX_LAUNCHES, NotedLaunch, read_launches, write_launches
from ..._system.workers import in_worker

# A call waits this long for a compile that was begun early. Then it compiles for itself.
_PATIENCE_S = 30.0


class LastRun:
    """One process's list of launches. It is tied to the store and the edition of the process's first key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._root, self._edition = Path(), ""
        self._earlier: dict[str, NotedLaunch] = {}
        self._untried: dict[str, NotedLaunch] = {}
        self._compiling: list[tuple[NotedLaunch, Future[Any]]] = []
        self._made: dict[str, NotedLaunch] = {}
        self._seen: set[str] = set()
        self._may_write = False

    def begin(self, plan: Plan, may_write: bool) -> None:
        """Call it for each function's first key. A kernel that could not be found before may be there by now."""
        with self._lock:
            if not self._edition and plan.stored_search is not None and not in_worker():
                key_folder = plan.stored_search.key_folder
                if not isinstance(key_folder, PinnedKeyFolder):
                    self._root, self._edition, self._may_write = key_folder.root, key_folder.key.edition, may_write
                    self._earlier = read_launches(self._root, self._edition)
                    self._untried = dict(self._earlier)
            for digest, launch in list(self._untried.items()):
                try:
                    if self._compile(plan, digest, launch):
                        del self._untried[digest]
                except Exception as error:  # The real call compiles it, as it would have with no list.
                    log.debug("%s is not compiled early: %r", launch.group, error)
                    del self._untried[digest]

    def await_launch(self, group: str, describe: Callable[[], Any]) -> None:
        """Wait if the launch that `describe` gives is being compiled."""
        unfinished = [(each, future) for each, future in self._compiling if each.group == group and not future.done()]
        if unfinished:
            with contextlib.suppress(Exception):  # The launch meets the same error.
                data = describe()
                wait([future for each, future in unfinished if each.data == data], _PATIENCE_S)

    def is_news(self, digest: str) -> bool:
        """Whether `note` may have a use for this binary. It is true only once for each."""
        if not self._may_write or digest in self._seen or len(self._made) >= MAX_LAUNCHES:
            return False
        self._seen.add(digest)
        return True

    def note(self, store: object, digest: str, make: Callable[[], NotedLaunch | None]) -> None:
        """Add a launch of a function that uses `store`. The earlier ones stay until the program has ended."""
        if store != self._root or (launch := self._earlier.get(digest) or make()) is None:
            return
        with self._lock:
            self._made[digest] = launch
            if digest not in self._earlier and os.path.isdir(self._root):
                write_launches(self._root, self._edition, {**self._made, **self._earlier})

    def end(self) -> None:
        """Leave out what this run has not launched."""
        if self._made and self._earlier.keys() - self._made.keys() and os.path.isdir(self._root):
            write_launches(self._root, self._edition, self._made)

    def _compile(self, plan: Plan, digest: str, launch: NotedLaunch) -> bool:
        """Whether it is under way."""
        adapter = installed(Adapter)[launch.adapter]
        if (
            type(adapter) is not type(plan.problem.adapter)
            or (fn := adapter.rebuild_launch(digest, launch.data)) is None
        ):
            return False
        space = Space.of([{}])
        problem = attrs.evolve(plan.problem, name=launch.group, fn=fn, args=(), kwargs={}, space=space, grid=None)
        if (future := plan.provider.compile_ahead(problem, {Config({}): {}})) is not None:
            self._compiling.append((launch, future))
        return True


_LAST_RUN = [LastRun()]


def last_run() -> LastRun:
    return _LAST_RUN[0]


atexit.register(lambda: last_run().end())
os.register_at_fork(after_in_child=lambda: _LAST_RUN.__setitem__(0, LastRun()))
