"""The caller's side of the timing actors: one a device, started as nodes appear and replaced when they die."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import attrs
import ray
from ray.exceptions import RayError, RayTaskError

from tunefork import Device, TuneforkError, UsageError

from ._ledger import Heat
from ._messages import News, Order, Setting, model_of
from ._nodes import Node, cause_of
from ._resources import GPU
from ._timing_actor import TimingActor

_ACTOR: Any = ray.remote(TimingActor)


@attrs.define(eq=False)
class DeviceSlot:
    """The caller's handle on one device and its timing actor. It lasts as long as that actor does."""

    node: Node
    index: int
    actor: Any
    awaited: Any
    """The one call whose answer is due: `join`, then `news` after `news`."""
    name: str | None = None
    """Set once it is ready."""
    heat: Heat | None = None
    busy: set[int] = attrs.Factory(set)
    """The configs that it owes a trial."""
    width: int = 1
    orders: int = 0

    def send(self, order: Order) -> None:
        self.actor.send.remote(self.orders, order)
        self.orders += 1


@attrs.frozen
class Loss:
    """Says that an actor died or failed, so that its unfinished configs must be tried elsewhere."""

    cause: str


class Fleet:
    """The timing actors of one run, with the devices that were lost or left out, and why."""

    def __init__(self, setting: Setting, resource: str | None, retries: int, wait_s: float) -> None:
        self._device, self._resource, self._retries, self._wait_s = setting.device, resource, retries, wait_s
        self._setting = ray.put(setting)
        self._slots: dict[tuple[Node, int], DeviceSlot] = {}
        self._barred: dict[tuple[Node, int], str] = {}
        self._deaths: Counter[tuple[Node, int]] = Counter()
        self._offered: set[tuple[Node, int]] = set()
        self._served_at = time.monotonic()
        self._lost: dict[str, str] = {}

    @property
    def ready(self) -> list[DeviceSlot]:
        return [slot for slot in self._slots.values() if slot.name is not None]

    @property
    def awaited(self) -> dict[Any, DeviceSlot]:
        return {slot.awaited: slot for slot in self._slots.values()}

    def staff(self, nodes: Sequence[Node]) -> None:
        """Start a timing actor on every device that has none."""
        offered = [(node, index) for node in nodes for index in range(node.devices(self._resource))]
        self._offered = set(offered)
        for node, index in offered:
            if (node, index) not in self._slots and (node, index) not in self._barred:
                actor = _ACTOR.options(**node.claim(self._resource), max_concurrency=2, max_restarts=0).remote()
                self._slots[node, index] = slot = DeviceSlot(node, index, actor, None)
                slot.awaited = actor.join.remote(self._setting, self._resource == GPU, node.cores)

    def require_device(self) -> None:
        """Raise if no device is left, and none can be expected."""
        if self.ready:
            self._served_at = time.monotonic()
            return
        what = self._resource or "CPU"
        causes = "".join(f"; {note}" for note in self.notes())
        if not self._offered and not self._lost and not self._barred:
            raise UsageError(f"the Ray cluster has no {what}: add a node that has one, or set resource= or inner=")
        if self._offered and self._offered <= self._barred.keys():
            raise UsageError(f"the Ray cluster has no usable {_spoken(self._device)}{causes}")
        if time.monotonic() - self._served_at > self._wait_s:
            raise TuneforkError(f"no {what} of the Ray cluster was free and ready for {self._wait_s:g} s{causes}")

    def hear(self, slot: DeviceSlot) -> News | Loss | None:
        """Take the answer that a slot has ready."""
        try:
            answer = ray.get(slot.awaited)
        except RayTaskError as error:
            self.bar(slot, cause_of(error))
            return Loss(cause_of(error))
        except RayError as error:
            return self._count_death(slot, type(error).__name__)
        if slot.name is None:
            device, gpu = answer
            if device is None or model_of(device) != model_of(self._device):
                self.bar(slot, f"it is {_spoken(device)}" if device else "the inner provider finds no device there")
                return None
            slot.name = f"{slot.node.name}/{device.kind}:{gpu or slot.index}"
        slot.awaited = slot.actor.news.remote()
        return answer if isinstance(answer, News) else None

    def bar(self, slot: DeviceSlot, reason: str) -> None:
        """Stop the slot's actor, and use its device no more."""
        self._barred[slot.node, slot.index] = reason
        self.dismiss(slot)

    def dismiss(self, slot: DeviceSlot) -> None:
        """Stop the slot's actor, and with it the actor's workers."""
        del self._slots[slot.node, slot.index]
        with contextlib.suppress(RayError):
            ray.kill(slot.actor)

    def excuse(self, slot: DeviceSlot) -> None:
        """A config answers for the slot's death, so the device does not."""
        self._deaths[slot.node, slot.index] = 0
        self._barred.pop((slot.node, slot.index), None)

    def notes(self) -> list[str]:
        barred = Counter((node.name, reason) for (node, _), reason in self._barred.items())
        notes = []
        for (node, reason), count in barred.items():
            devices = "device" if count == 1 else "devices"
            notes.append(f"left out {count} {devices} of {node}: {reason}")
        for name, cause in self._lost.items():
            notes.append(f"lost {name} ({cause}); its unfinished configs were tried again")
        return notes

    def close(self) -> None:
        for slot in [*self._slots.values()]:
            self.dismiss(slot)

    def _count_death(self, slot: DeviceSlot, cause: str) -> Loss:
        self.dismiss(slot)
        self._lost[slot.name or slot.node.name] = cause
        key = slot.node, slot.index
        self._deaths[key] += 1
        if self._deaths[key] > self._retries:
            self._barred[key] = f"its process died {self._deaths[key]} times"
        return Loss(cause)


def _spoken(device: Device) -> str:
    return " ".join(filter(None, [device.name or device.kind, device.arch and f"({device.arch})"]))
