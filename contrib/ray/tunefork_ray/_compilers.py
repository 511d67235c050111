"""Compiles as Ray tasks. Binaries come back to the caller, so that none is lost with the node that made it."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import ray
from ray.exceptions import RayError, RayTaskError, TaskUnschedulableError

from tunefork import kit

from ._cargo import Cargo
from ._fleet import Loss
from ._ledger import Entry
from ._nodes import Node, cause_of

TaskFor = Callable[[Mapping[str, Any]], Callable[[], bytes | None]]


def _compile(task: Cargo) -> tuple[bytes | kit.Failure | None, float]:
    work, started = task.open(), time.monotonic()
    try:
        outcome = work()
    except kit.Failure as failure:
        if failure.status in ("compile_error", "launch_error"):
            outcome = kit.Failure("compile_error", failure.message)
        else:
            outcome = kit.Failure(failure.status, f"while compiling: {failure.message}")
    return outcome, time.monotonic() - started


_TASK: Any = ray.remote(_compile)


@attrs.frozen
class _Job:
    entry: Entry
    node: Node
    deadline: float


class Compilers:
    def __init__(
        self,
        task_for: TaskFor | None,
        limit: int | None,
        resource: str | None,
        patience_s: float,
    ) -> None:
        self._task_for, self._limit, self._resource, self._patience_s = task_for, limit, resource, patience_s
        self._slots: Counter[Node] = Counter()
        self._barred: dict[Node, str] = {}
        self.awaited: dict[Any, _Job] = {}

    @property
    def width(self) -> int:
        """How many compiles can run at once. At 0, the inner provider compiles."""
        return min(self._slots.total(), self._limit or self._slots.total())

    @property
    def free(self) -> bool:
        return len(self.awaited) < self.width

    @property
    def entries(self) -> list[Entry]:
        return [job.entry for job in self.awaited.values()]

    def staff(self, nodes: Sequence[Node]) -> None:
        """Nodes with devices compile only if there are no others, and then keep a core for each device."""
        if self._task_for is not None:
            usable = [node for node in nodes if node not in self._barred]
            plain = [node for node in usable if node.cores and not node.devices(self._resource)]
            self._slots = +Counter({node: node.cores - node.devices(self._resource) for node in plain or usable})

    def submit(self, entry: Entry, kwargs: Mapping[str, Any]) -> None:
        """Raises a `Failure` if the config's launch cannot be worked out."""
        assert self._task_for is not None
        try:
            task = self._task_for(kwargs)
        except Exception as error:
            raise kit.Failure.of("launch_error", error) from None
        taken = Counter(job.node for job in self.awaited.values())
        node = max(self._slots, key=lambda node: self._slots[node] - taken[node])
        ref = _TASK.options(**node.claim(None), max_retries=0).remote(Cargo.of(task, "the compile task"))
        self.awaited[ref] = _Job(entry, node, time.monotonic() + self._patience_s)

    def hear(self, ref: Any) -> tuple[Entry, kit.Failure | Loss | None]:
        """With None the entry is ready for a device. It has no package if the node, not the config, was at fault."""
        job = self.awaited.pop(ref)
        try:
            outcome, job.entry.compile_s = ray.get(ref)
        except (RayTaskError, TaskUnschedulableError) as error:
            self._bar(job.node, cause_of(error))
            return job.entry, None
        except RayError as error:
            return job.entry, Loss(type(error).__name__)
        if isinstance(outcome, kit.Failure):
            return job.entry, outcome
        job.entry.package = outcome
        return job.entry, None

    def overdue(self) -> list[Entry]:
        """Give up on tasks that never got a core, as when other work fills the node."""
        late = {ref: job for ref, job in self.awaited.items() if time.monotonic() > job.deadline}
        for ref, job in late.items():
            self._bar(job.node, f"a compile was not done after {self._patience_s:g} s")
            self._cancel(ref)
        return [job.entry for job in late.values()]

    def notes(self) -> list[str]:
        return [f"stopped compiling on {node.name}: {reason}" for node, reason in self._barred.items()]

    def close(self) -> None:
        for ref in [*self.awaited]:
            self._cancel(ref)

    def _bar(self, node: Node, reason: str) -> None:
        self._barred[node] = reason
        self._slots.pop(node, None)

    def _cancel(self, ref: Any) -> None:
        del self.awaited[ref]
        with contextlib.suppress(RayError):
            ray.cancel(ref, force=True)
