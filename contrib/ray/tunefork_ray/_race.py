"""The caller's loop: configs to compilers and on to devices, trials back, then the final."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterator, Sequence

import attrs
import ray

from tunefork import Feed, Findings, Problem, Trial, TuneforkError, UsageError, kit

from ._compilers import Compilers, Outcome
from ._fleet import DeviceSlot, Fleet, Loss
from ._ledger import Entry, Heat, Ledger
from ._messages import News, Order, Ticket
from ._nodes import living_nodes
from ._payload import Payload

_TICK_S = 0.1
_CENSUS_EVERY_S = 1.0
# With binaries at hand, a device needs only enough configs to hide the round trip.
_PRECOMPILED_WIDTH = 3


class Race:
    """One search across a cluster. It moves each config from the feed to a compiler, and on to a device."""

    def __init__(
        self, problem: Problem, feed: Feed, fleet: Fleet, compilers: Compilers, packer: kit.Packer, retries: int
    ) -> None:
        self._problem, self._feed, self._retries = problem, feed, retries
        self._fleet, self._compilers, self._packer = fleet, compilers, packer
        self._ledger = Ledger(problem.objective, voting=problem.reference is None and problem.check is not False)
        self._to_compile: deque[Entry] = deque()
        self._to_recompile: deque[Entry] = deque()
        self._to_time: deque[Entry] = deque()
        self._suspects: deque[Entry] = deque()
        self._searching = True
        self._next_census = 0.0
        self._findings = Findings()

    def run(self) -> Iterator[Trial | Findings]:
        try:
            yield from self._search()
            if (heat := self._ledger.only_heat()) is not None:
                self._ledger.crown(heat)
            else:
                for entries in self._ledger.finals():
                    yield from self._hold_final(entries)
        except TuneforkError:
            yield from self._news()
            raise
        yield from self._news()
        self._keep_winner()

    def _search(self) -> Iterator[Trial | Findings]:
        ledger, fleet = self._ledger, self._fleet
        # A budget never costs the only chance of a result, or of a check.
        while not (cut := self._feed.time_left_s == 0 and ledger.baseline() is not None and not self._lacks_a_vote()):
            self._take_census()
            dry = self._take()
            self._start_compiles()
            self._deal()
            yield from self._news()
            if dry and not ledger.open and not any(slot.busy for slot in fleet.ready):
                if self._take() and not ledger.open:  # The last trials may have given the strategy more to try.
                    break
                continue
            fleet.require_device()
            self._listen()
            yield from self._news()
        if cut:
            self._feed.take()  # It has none to give, and learns that the budget ended the search.
        self._searching = False
        self._compilers.close()
        for slot in fleet.ready:
            if slot.heat is not None and cut and not any(map(slot.heat.time_us, slot.heat.trials)):
                fleet.dismiss(slot)  # Its provider would go on until it had a usable config of its own.
            elif slot.heat is not None:
                slot.send(Order(last=True, cut=cut))
        while any(slot.heat for slot in fleet.ready):
            self._listen()
            yield from self._news()

    def _take(self) -> bool:
        """Take as many configs as keep everything busy. Returns whether the feed had no more."""
        # One even with no device ready, to learn whether there is any work at all.
        width = max(1, self._compilers.width + sum(map(self._room, self._fleet.ready)))
        self._feed.set_width(width)
        while len(self._ledger.open) < width:
            config = self._feed.take()
            if config is None and not self._ledger.open and self._feed.time_left_s == 0 and self._lacks_a_vote():
                config = self._feed.take_overtime()
            if config is None:
                return True
            self._to_compile.append(self._ledger.add(config))
        return False

    def _lacks_a_vote(self) -> bool:
        """Whether to end now could leave an unchecked winner that the user did not choose."""
        usable = (entry.config for entry in self._ledger.entries if entry.usable)
        return self._ledger.awaits_agreement() and any(config != self._problem.default for config in usable)

    def _room(self, slot: DeviceSlot) -> int:
        return 1 + (min(slot.width, _PRECOMPILED_WIDTH) if self._compilers.width else slot.width)

    def _start_compiles(self) -> None:
        pool = self._compilers
        # Those whose node was lost go one at a time, so that a guilty one does not take the same others down again.
        if self._to_recompile and (pool.free or not pool.width) and not any(entry.losses for entry in pool.entries):
            self._to_compile.appendleft(self._to_recompile.popleft())
        while self._to_compile and (pool.free or not pool.width):
            entry = self._to_compile.popleft()
            if not pool.free:
                self._compiled([(entry, None)])
                continue
            try:
                pool.submit(entry, {**entry.config, **self._feed.derived(entry.config)})
            except kit.Failure as failure:
                self._fail(entry, failure)

    def _deal(self) -> None:
        """Give the compiled configs to the devices that have room.

        A suspect, whose last device died, runs alone. So only the guilty config is there when that happens again.
        """
        entries, baseline = self._ledger.entries, self._ledger.baseline(patient=True)
        slots = [slot for slot in self._fleet.ready if not any(self._is_suspect(entries[n], slot) for n in slot.busy)]
        hands: dict[DeviceSlot, list[Entry]] = {slot: [] for slot in slots}

        def give(slot: DeviceSlot, entry: Entry) -> None:
            hands[slot].append(entry)
            slot.busy.add(entry.number)

        def lacks_baseline(slot: DeviceSlot) -> bool:
            return baseline is not None and (slot.heat is None or baseline.number not in slot.heat.sent)

        for slot in [*slots]:
            if baseline is not None and (slot.heat or self._to_time) and lacks_baseline(slot):
                give(slot, baseline)
            elif self._suspects and not slot.busy:
                give(slot, self._suspects.popleft())
                slots.remove(slot)
        while self._to_time and not self._suspects:
            free = [slot for slot in slots if len(slot.busy) < self._room(slot)]
            if not free:
                break
            give(min(free, key=lambda slot: len(slot.busy)), self._to_time.popleft())
        for slot, hand in hands.items():
            if hand:
                heat = self._send(slot, hand, Order(time_left_s=self._feed.time_left_s))
                for entry in hand:
                    entry.heat = entry.heat or heat

    def _is_suspect(self, entry: Entry, slot: DeviceSlot) -> bool:
        return entry.losses > 0 and entry.heat is slot.heat

    def _send(self, slot: DeviceSlot, entries: Sequence[Entry], order: Order) -> Heat:
        begin = slot.heat is None
        if slot.heat is None:
            slot.heat = Heat(str(slot.name))
            self._ledger.heats.append(slot.heat)
        tickets = []
        for entry in entries:
            derived = dict(self._feed.derived(entry.config))
            config = Payload.following(self._packer, (entry.config, derived), f"the config {entry.config}")
            tickets.append(Ticket(entry.number, config, entry.package))
            slot.heat.sent[entry.number] = None
        slot.send(attrs.evolve(order, tickets=tuple(tickets), begin=begin))
        return slot.heat

    def _hold_final(self, entries: Sequence[Entry]) -> Iterator[Trial | Findings]:
        for _ in range(1 + self._retries):
            while not self._fleet.ready:
                self._take_census()
                self._fleet.require_device()
                self._listen()
            # A device that has been at work has its workers started.
            used = {heat.device for heat in self._ledger.heats if heat.complete}
            slot = max(self._fleet.ready, key=lambda slot: slot.name in used)
            heat = self._send(slot, entries, Order(last=True))
            while slot.heat is heat:
                self._fleet.require_device()
                self._listen()
            if heat.complete:
                self._ledger.crown(heat)
                yield from self._news()
                return
        raise TuneforkError(f"the final was cut short {1 + self._retries} times: a finalist may be killing its device")

    def _take_census(self) -> None:
        """Once a second, start actors on new nodes and give up compilers that hang."""
        if time.monotonic() >= self._next_census:
            self._next_census = time.monotonic() + _CENSUS_EVERY_S
            nodes = living_nodes()
            self._fleet.staff(nodes)
            self._compiled(self._compilers.overdue())
            self._compilers.staff(nodes)

    def _listen(self) -> None:
        """Wait a moment for any actor to answer, and act on all the answers that are in."""
        slots = self._fleet.awaited
        if not (refs := [*slots, *self._compilers.awaited]):
            time.sleep(_TICK_S)
        elif ray.wait(refs, timeout=_TICK_S)[0]:
            for ref in ray.wait(refs, num_returns=len(refs), timeout=0)[0]:
                if ref not in slots:
                    self._compiled(self._compilers.hear(ref))
                elif isinstance(answer := self._fleet.hear(slots[ref]), Loss):
                    self._close_heat(slots[ref], answer)
                elif answer is not None:
                    self._read(slots[ref], answer)

    def _compiled(self, outcomes: Sequence[Outcome]) -> None:
        for entry, outcome in outcomes:
            if isinstance(outcome, kit.Failure):
                self._fail(entry, outcome)
            elif outcome is None:
                entry.losses = 0
                self._to_time.append(entry)
            else:
                self._next_census = 0.0
                if self._forgive(entry, outcome, "compiled"):
                    self._to_recompile.append(entry)

    def _read(self, slot: DeviceSlot, news: News) -> None:
        heat = slot.heat
        assert heat is not None
        heat.findings, slot.width = news.findings or heat.findings, news.width or slot.width
        for number, trial in news.trials.items():
            slot.busy.discard(number)
            self._ledger.add_trial(heat, number, trial)
        if not news.ended:
            return
        if news.refused:
            raise UsageError(news.fault)
        entries = self._ledger.entries
        idle = self._searching and not any(entries[number].heat is heat for number in heat.trials)
        stuck = idle and any(entries[number].heat is heat for number in slot.busy)
        fault = news.fault
        if stuck and not fault:
            fault = "it ended without taking its configs"
        if fault:
            self._fleet.bar(slot, f"the inner provider failed: {fault}")
        heat.complete = not fault
        self._close_heat(slot, None)

    def _close_heat(self, slot: DeviceSlot, loss: Loss | None) -> None:
        """The trials that it delivered stand. The configs that it still owed go to other devices."""
        for number in sorted(slot.busy, reverse=True):
            entry = self._ledger.entries[number]
            if entry.heat is not slot.heat or entry not in self._ledger.open:
                continue
            entry.heat = None
            if loss is None:
                self._to_time.appendleft(entry)
                continue
            self._fleet.excuse(slot)
            if self._forgive(entry, loss, "ran"):
                self._suspects.append(entry)
        slot.heat, slot.busy = None, set()

    def _forgive(self, entry: Entry, loss: Loss, verb: str) -> bool:
        """Count a loss against an entry, and return whether it may be tried again."""
        entry.losses += 1
        if entry.losses > self._retries:
            message = f"the node or process that {verb} it was lost {entry.losses} times ({loss.cause})"
            self._fail(entry, kit.Failure("crash", message))
        return entry.trial is None

    def _fail(self, entry: Entry, failure: kit.Failure) -> None:
        self._ledger.settle(entry, Trial(entry.config, failure.status, error=failure.message))

    def _news(self) -> Iterator[Trial | Findings]:
        findings = self._ledger.findings()
        findings = attrs.evolve(findings, notes=(*findings.notes, *self._fleet.notes(), *self._compilers.notes()))
        if findings != self._findings:
            self._findings = findings
            yield findings
        yield from self._ledger.news()

    def _keep_winner(self) -> None:
        """Put the winner's binary in the caller's cache, as the caller is likely to launch it next."""
        for entry in self._ledger.entries:
            if entry.trial is not None and entry.trial.final_rank == 1 and entry.package is not None:
                with contextlib.suppress(OSError):
                    self._problem.adapter.adopt(entry.package)
