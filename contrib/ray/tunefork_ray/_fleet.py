"""The caller's side of the stations: one for each device, started as nodes appear and replaced when they die."""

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
from ._provider import GPU
from ._station import Station

_ACTOR: Any = ray.remote(Station)


@attrs.define(eq=False)
class Seat:
    """A device, and the station on it."""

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
    cause: str


class Fleet:
    def __init__(self, setting: Setting, resource: str | None, retries: int, wait_s: float) -> None:
        self._device, self._resource, self._retries, self._wait_s = setting.device, resource, retries, wait_s
        self._setting = ray.put(setting)
        self._seats: dict[tuple[Node, int], Seat] = {}
        self._barred: dict[tuple[Node, int], str] = {}
        self._deaths: Counter[tuple[Node, int]] = Counter()
        self._offered: set[tuple[Node, int]] = set()
        self._served_at = time.monotonic()
        self._lost: dict[str, str] = {}

    @property
    def ready(self) -> list[Seat]:
        return [seat for seat in self._seats.values() if seat.name is not None]

    @property
    def awaited(self) -> dict[Any, Seat]:
        return {seat.awaited: seat for seat in self._seats.values()}

    def staff(self, nodes: Sequence[Node]) -> None:
        """Start a station on every device that has none."""
        offered = [(node, index) for node in nodes for index in range(node.devices(self._resource))]
        self._offered = set(offered)
        for node, index in offered:
            if (node, index) not in self._seats and (node, index) not in self._barred:
                actor = _ACTOR.options(**node.claim(self._resource), max_concurrency=2, max_restarts=0).remote()
                self._seats[node, index] = seat = Seat(node, index, actor, None)
                seat.awaited = actor.join.remote(self._setting, self._resource == GPU, node.cores)

    def check(self) -> None:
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

    def hear(self, seat: Seat) -> News | Loss | None:
        """Take the answer that a seat has ready."""
        try:
            answer = ray.get(seat.awaited)
        except RayTaskError as error:
            self.bar(seat, cause_of(error))
            return Loss(cause_of(error))
        except RayError as error:
            return self._bury(seat, type(error).__name__)
        if seat.name is None:
            device, gpu = answer
            if device is None or model_of(device) != model_of(self._device):
                self.bar(seat, f"it is {_spoken(device)}" if device else "the inner provider finds no device there")
                return None
            seat.name = f"{seat.node.name}/{device.kind}:{gpu or seat.index}"
        seat.awaited = seat.actor.news.remote()
        return answer if isinstance(answer, News) else None

    def bar(self, seat: Seat, reason: str) -> None:
        self._barred[seat.node, seat.index] = reason
        self.dismiss(seat)

    def dismiss(self, seat: Seat) -> None:
        """Its workers end with it."""
        del self._seats[seat.node, seat.index]
        with contextlib.suppress(RayError):
            ray.kill(seat.actor)

    def excuse(self, seat: Seat) -> None:
        """A config answers for the seat's death, so the device does not."""
        self._deaths[seat.node, seat.index] = 0
        self._barred.pop((seat.node, seat.index), None)

    def notes(self) -> list[str]:
        barred = Counter((node.name, reason) for (node, _), reason in self._barred.items())
        return [
            *(f"left out {count} device{'s' * (count > 1)} of {node}: {why}" for (node, why), count in barred.items()),
            *(f"lost {name} ({cause}); its unfinished configs were tried again" for name, cause in self._lost.items()),
        ]

    def close(self) -> None:
        for seat in [*self._seats.values()]:
            self.dismiss(seat)

    def _bury(self, seat: Seat, cause: str) -> Loss:
        self.dismiss(seat)
        self._lost[seat.name or seat.node.name] = cause
        self._deaths[key := (seat.node, seat.index)] += 1
        if self._deaths[key] > self._retries:
            self._barred[key] = f"its process died {self._deaths[key]} times"
        return Loss(cause)


def _spoken(device: Device) -> str:
    return " ".join(filter(None, [device.name or device.kind, device.arch and f"({device.arch})"]))
