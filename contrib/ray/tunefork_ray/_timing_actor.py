"""The actor that holds one device, and runs the inner provider on it."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import attrs
import ray

from tunefork import Config, Device, Feed, Findings, Problem, Provider, Trial, TuneforkError, UsageError, installed

from ._messages import News, Order, Setting, Ticket, model_of, unpack_provider
from ._payload import keep_caches_apart
from ._switches import apply_switches

# Only the caller can say that the budget is spent, as it alone knows whether any config is usable yet.
_A_MOMENT_S = 1e-3


def see_only_own_gpu() -> str | None:
    """Returns the node's name for the GPU that Ray gave this process, which is then its device 0."""
    if not (ids := ray.get_runtime_context().get_accelerator_ids().get("GPU")):
        return None
    for variable in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        if os.environ.get(f"RAY_EXPERIMENTAL_NOSET_{variable}", "").lower() in ("1", "true"):
            os.environ[variable] = str(ids[0])
    return str(ids[0])


class TimingActor:
    """The Ray actor that holds one device for a whole search, and runs heats on it.

    Ray runs its methods on several threads, in any order.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._news = News()
        self._orders: dict[int, Order] = {}
        self._next_order = 0
        self._table: dict[int, Any] = {}

    def join(self, setting: Setting, on_gpu: bool, cores: int) -> tuple[Device | None, str | None]:
        """The device here and Ray's name for it. Only one of the right model loads the problem."""
        gpu = see_only_own_gpu()
        keep_caches_apart()
        if setting.device.kind == "cpu" and cores:  # Ray allows one thread for the one core that a timing actor claims.
            os.environ["OMP_NUM_THREADS"] = str(cores)
        self._inner = unpack_provider(setting.inner)
        place = attrs.evolve(setting.device, index=0).place
        found = (provider.find_device(place) for provider in (self._inner, *installed(Provider).values()))
        # A device that no provider describes, such as a recording, is the same everywhere.
        device = next(filter(None, found), None if on_gpu else setting.device)
        if device is not None and model_of(device) == model_of(setting.device):
            self._place, self._move_all = self._inner.place_for(device), setting.problem.all_on_cpu
            problem = setting.problem.open(self._place, self._move_all, self._table)
            self._problem: Problem = attrs.evolve(problem, device=device)
            self._switches = setting.switches
        return device, gpu

    def send(self, number: int, order: Order) -> None:
        """Take an order. Orders are carried out by their numbers, whichever arrives first."""
        with self._changed:
            self._orders[number] = order
            while (due := self._orders.pop(self._next_order, None)) is not None:
                self._next_order += 1
                if due.begin:
                    self._feed = _Feed(self._changed, self._open, due.time_left_s)
                    threading.Thread(target=self._hold_heat, args=(self._feed,), daemon=True).start()
                self._feed.add(due)
            self._changed.notify_all()

    def news(self) -> News:
        """Wait until the heat has produced something, and return that."""
        with self._changed:
            self._changed.wait_for(lambda: self._news != News())
            news, self._news = self._news, News()
            return news

    def _open(self, ticket: Ticket) -> tuple[Config, Mapping[str, Any]]:
        if ticket.package is not None:
            self._problem.adapter.adopt(ticket.package)
        config, derived = ticket.config.open(self._place, self._move_all, self._table)
        return config, derived

    def _hold_heat(self, feed: _Feed) -> None:
        fault, refused = None, False
        try:
            apply_switches(self._switches)
            self._inner.synchronize(self._problem.device)
            for item in self._inner.run(self._problem, feed):
                self._report(feed, item)
            for config in () if feed.cut else [*feed.pending]:
                self._report(feed, Trial(config, "crash", error="the inner provider ended without a trial for it"))
        except BaseException as error:
            fault = str(error) if isinstance(error, TuneforkError) else f"{type(error).__name__}: {error}"
            refused = isinstance(error, UsageError)
        with self._changed:
            self._news.ended, self._news.fault, self._news.refused = True, fault, refused
            self._changed.notify_all()

    def _report(self, feed: _Feed, item: Trial | Findings) -> None:
        with self._changed:
            self._news.width = feed.width
            if isinstance(item, Findings):
                self._news.findings = item
            elif item.config not in feed.numbers:
                raise TuneforkError(f"it reported a config that it was not given: {item.config}")
            else:
                feed.pending.discard(item.config)
                self._news.trials[feed.numbers[item.config]] = attrs.evolve(item, config=Config(), derived={})
                self._changed.notify_all()


class _Feed(Feed):
    """The inner provider's feed for one heat, filled by the caller's orders.

    With nothing pending, None would end the inner provider's run. So `take` then waits for the caller.
    """

    def __init__(
        self,
        changed: threading.Condition,
        open_ticket: Callable[[Ticket], tuple[Config, Mapping[str, Any]]],
        time_left_s: float | None,
    ) -> None:
        self._changed, self._open = changed, open_ticket
        self._deadline = None if time_left_s is None else time.monotonic() + time_left_s
        self._tickets: deque[Ticket] = deque()
        self._derived: dict[Config, Mapping[str, Any]] = {}
        self._last = False
        self.numbers: dict[Config, int] = {}
        self.pending: set[Config] = set()
        self.cut = False
        self.width = 1

    def add(self, order: Order) -> None:
        self._tickets.extend(order.tickets)
        self._last, self.cut = self._last or order.last, self.cut or order.cut

    def take(self) -> Config | None:
        with self._changed:
            self._changed.wait_for(lambda: self._tickets or self.pending or self._last)
            if self.cut or not self._tickets:
                return None
            ticket = self._tickets.popleft()
        config, derived = self._open(ticket)
        self._derived[config], self.numbers[config] = derived, ticket.number
        self.pending.add(config)
        return config

    def derived(self, config: Config) -> Mapping[str, Any]:
        return self._derived[config]

    def set_width(self, width: int) -> None:
        self.width = max(1, width)

    @property
    def time_left_s(self) -> float | None:
        if self._deadline is None:
            return None
        return 0.0 if self.cut else max(_A_MOMENT_S, self._deadline - time.monotonic())
