"""Compiles in actors. Binaries come back to the caller, so that none is lost with the node that made it.

Plain tasks would have to be cancelled, and in Ray 2.61 cancelling one just as it ends aborts the caller's process.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import ray
from ray.exceptions import RayError, RayTaskError

from tunefork import kit

from ._fleet import Loss
from ._ledger import Entry
from ._nodes import Node, cause_of
from ._payload import Payload, keep_caches_apart

TaskFor = Callable[[Mapping[str, Any]], Callable[[], bytes | None]]
Outcome = tuple[Entry, kit.Failure | Loss | None]
"""With None the entry is ready for a device. It has no package if a node, not the config, was at fault."""

# The compiles of one actor share a fork server, and so one import of the compiler. Its cores must all be free at once.
_CORES_EACH = 8
# Configs wait this long for a first compiler. After that the devices compile for themselves until one is ready.
_START_S = 30.0


class Compiler:
    """The Ray actor that runs compile tasks on a few cores of one node, until the search ends."""

    def __init__(self) -> None:
        keep_caches_apart()

    def ready(self) -> None:
        """Answers once the actor has its cores."""

    def compile(self, task: Payload) -> tuple[bytes | kit.Failure | None, float]:
        work, started = task.open(), time.monotonic()
        try:
            outcome = work()
        except kit.Failure as failure:
            if failure.status in ("compile_error", "launch_error"):
                outcome = kit.Failure("compile_error", failure.message)
            else:
                outcome = kit.Failure(failure.status, f"while compiling: {failure.message}")
        return outcome, time.monotonic() - started


_ACTOR: Any = ray.remote(Compiler)


@attrs.define(eq=False)
class _CompilerSlot:
    """The caller's handle on one `Compiler` actor, with the compiles that it has under way."""

    node: Node
    cores: int
    actor: Any
    starting: Any
    """The call of `ready`, until it is answered."""
    started: float = attrs.Factory(time.monotonic)
    jobs: dict[Any, tuple[Entry, float]] = attrs.Factory(dict)
    """Each with its start."""

    @property
    def room(self) -> int:
        return self.cores - len(self.jobs) if self.starting is None else 0


class Compilers:
    """The compile actors of one run. It starts them as nodes appear, and gives up nodes that fail or hang."""

    def __init__(
        self, task_for: TaskFor | None, limit: int | None, resource: str | None, timeout_s: float, wait_s: float
    ) -> None:
        self._task_for, self._limit, self._resource = task_for, limit, resource
        self._start_s, self._patience_s = min(_START_S, wait_s), timeout_s + wait_s
        self._slots: list[_CompilerSlot] = []
        self._barred: dict[Node, str] = {}

    @property
    def width(self) -> int:
        """How many compiles can run at once, now or soon. At 0, the inner provider compiles."""
        since = time.monotonic() - self._start_s
        return sum(slot.cores for slot in self._slots if slot.starting is None or slot.started > since)

    @property
    def free(self) -> bool:
        return any(slot.room for slot in self._slots)

    @property
    def awaited(self) -> list[Any]:
        return [ref for slot in self._slots for ref in (slot.jobs if slot.starting is None else [slot.starting])]

    @property
    def entries(self) -> list[Entry]:
        return [entry for slot in self._slots for entry, _ in slot.jobs.values()]

    def staff(self, nodes: Sequence[Node]) -> None:
        """Nodes with devices compile only if there are no others, and then keep a core for each device."""
        if self._task_for is None:
            return
        usable = [node for node in nodes if node not in self._barred]
        for node in [node for node in usable if node.cores and not node.devices(self._resource)] or usable:
            while (cores := self._unclaimed(node)) > 0:
                options = {**node.claim(None), "num_cpus": cores, "max_concurrency": cores, "max_restarts": 0}
                actor = _ACTOR.options(**options).remote()
                self._slots.append(_CompilerSlot(node, cores, actor, actor.ready.remote()))

    def submit(self, entry: Entry, kwargs: Mapping[str, Any]) -> None:
        """Raises a `Failure` if the config's launch cannot be worked out."""
        assert self._task_for is not None
        try:
            task = self._task_for(kwargs)
        except Exception as error:
            raise kit.Failure.of("launch_error", error) from None
        slot = max(self._slots, key=lambda slot: slot.room)
        slot.jobs[slot.actor.compile.remote(Payload.of(task, "the compile task"))] = entry, time.monotonic()

    def hear(self, ref: Any) -> list[Outcome]:
        """Take the answer to the call `ref`, and return the outcomes of the entries that it settles."""
        slot = next((each for each in self._slots if ref in each.jobs or ref == each.starting), None)
        if slot is None:
            return []  # Its actor was dismissed a moment ago.
        try:
            answer = ray.get(ref)
        except RayError as error:
            if isinstance(error, RayTaskError) or slot.starting is not None:
                return self._bar(slot, cause_of(error))
            return [(entry, Loss(type(error).__name__)) for entry in self._dismiss(slot)]
        if slot.starting is not None:
            slot.starting = None
            return []
        entry, _ = slot.jobs.pop(ref)
        outcome, entry.compile_s = answer
        if isinstance(outcome, kit.Failure):
            return [(entry, outcome)]
        entry.package = outcome
        return [(entry, None)]

    def overdue(self) -> list[Outcome]:
        """A task minds its own timeout, so one that is far past that is on a node that hangs."""
        since = time.monotonic() - self._patience_s
        late = [slot for slot in self._slots if any(started < since for _, started in slot.jobs.values())]
        return [each for slot in late for each in self._bar(slot, f"no answer in {self._patience_s:g} s")]

    def notes(self) -> list[str]:
        return [f"stopped compiling on {node.name}: {reason}" for node, reason in self._barred.items()]

    def close(self) -> None:
        self._task_for = None
        for slot in [*self._slots]:
            self._dismiss(slot)

    def _unclaimed(self, node: Node) -> int:
        here = node.cores - node.devices(self._resource) - sum(slot.cores for slot in self._slots if slot.node == node)
        allowed = here if self._limit is None else self._limit - sum(slot.cores for slot in self._slots)
        return min(_CORES_EACH, here, allowed)

    def _bar(self, slot: _CompilerSlot, reason: str) -> list[Outcome]:
        self._barred[slot.node] = reason
        return [(entry, None) for entry in self._dismiss(slot)]

    def _dismiss(self, slot: _CompilerSlot) -> list[Entry]:
        self._slots.remove(slot)
        with contextlib.suppress(RayError):
            ray.kill(slot.actor)
        return [entry for entry, _ in slot.jobs.values()]
