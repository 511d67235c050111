"""The measuring itself: screening, drift marks and the final, over the entries of one run."""

from __future__ import annotations

import contextlib
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

from tunefork._model.config import Config
from tunefork._system.slices import slices

from ..bench import Bench
from ..failure import Failure
from .drift import MAX_FACTOR, Drift, correctable
from .entries import Entry
from .final import CONFIDENT_ROUNDS, Final
from .sampling import FIRST_SAMPLES, LOSER_RATIO, median_interval, samples_wanted, steady_mean

# The final takes at least 3 rounds. Past that it ends after this long, settled or not.
FINAL_S = 1.0
MAX_FINALISTS = 12
# A finalist's interval must reach within this share of the leader's.
_FINALIST_MARGIN = 0.06
# In each round a finalist runs for about this long, and at most 9 times.
_TURN_US = 400.0
# The baseline is measured after this long, or after 20 times what that takes, if that is longer.
_MARK_EVERY_S = 0.1


class Contest:
    """Measures the entries of one run on its bench. Those that it changes collect in `changed`, to become trials."""

    def __init__(self, bench: Bench, clock: Callable[[], float] = slices.clock) -> None:
        self.bench, self._clock = bench, clock
        self.entries: dict[Config, Entry] = {}
        self.changed: dict[Entry, None] = {}
        self.drift = Drift()
        self.baseline_us: list[float] = []
        self._baseline: Entry | None = None
        self._next_mark = 0.0
        self._dissenters: set[Config] = set()
        self._leader: Entry | None = None

    def usable(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.usable]

    @property
    def disturbed(self) -> bool:
        """Whether other work on the device has made single measurements unreliable."""
        return self.drift.swing() >= MAX_FACTOR

    def screen(self, entry: Entry) -> None:
        """Check an entry, and sample it until it is a clear loser or its time is known well enough."""
        if self._clock() >= self._next_mark:
            self._mark()
        with self._blame(entry):
            self.bench.check(entry.config)
            self._sample(entry)
        self.entries[entry.config] = entry
        self.changed[entry] = None
        self._follow_vote()
        if entry.usable and self.bench.trusted(entry.config) and self._leader and entry.time_us < self._leader.time_us:
            self._leader = entry
        self._follow_baseline(entry)

    def _follow_baseline(self, newcomer: Entry | None = None) -> None:
        """The baseline is the first usable config in the order tried, which may compile late."""
        old = self._baseline
        entries = [old, newcomer] if old is not None and old.usable else self.usable()
        new = min((each for each in entries if each and each.usable), key=lambda each: each.position, default=None)
        if new is None or new is old:
            return
        self._mark()
        self._baseline, self.baseline_us = new, []
        with self._blame(new):
            self.baseline_us.append(self._measure_baseline(new))
            self.drift.continue_with(self.baseline_us[0])
        self._next_mark = self._clock() + _MARK_EVERY_S
        self._follow_baseline()

    def finish(self) -> None:
        """Correct for drift, then hold finals until one has a winner whose outputs hold still."""
        self._follow_vote()  # The bench may have judged again as the search ended.
        self._follow_baseline()
        self._mark()
        self._correct_drift()
        while (usable := self.usable()) and not self._hold_final(usable):
            self._follow_baseline()

    def confirm_best_by(self, metric: str) -> None:
        """The final goes by time, and the winner by another measure must hold still too."""
        measured = {entry: {**entry.metrics, **self.bench.metrics(entry.config)} for entry in self.usable()}
        having = [entry for entry in measured if metric in measured[entry]]
        # A bench may have measured some again since the search.
        self.changed.update({entry: None for entry in having if measured[entry] != entry.metrics})
        for entry in sorted(
            having, key=lambda entry: (measured[entry][metric], entry.final_rank or math.inf, entry.time_us)
        ):
            with self._blame(entry):
                self.bench.confirm(entry.config, 2 + int(min(16, 20_000 // entry.time_us)))
                return

    def _sample(self, entry: Entry) -> None:
        if self._leader is None or not self._leader.usable or not self.bench.trusted(self._leader.config):
            trusted = (each for each in self.usable() if self.bench.trusted(each.config))
            self._leader = min(trusted, key=lambda each: each.time_us, default=None)
        leader_us = self._leader.time_us if self._leader else None
        samples: list[float] = []
        while wanted := samples_wanted(samples, leader_us):
            samples += self._samples(entry.config, wanted)
        entry.samples_us, entry.time_us, entry.stretch = samples, statistics.median(samples), self.drift.stretch

    def _samples(self, config: Config, count: int) -> Sequence[float]:
        """In the background, the program waits while they are taken."""
        slices.pause()
        with slices.unbroken():
            return self.bench.sample(config, count)

    def _mark(self) -> None:
        baseline = self._baseline
        if baseline is None or baseline.failure is not None:
            return
        started = self._clock()
        with self._blame(baseline):
            self.baseline_us.append(self._measure_baseline(baseline))
            self.drift.marks_us.append(self.baseline_us[-1])
        self._next_mark = self._clock() + max(_MARK_EVERY_S, 20 * (self._clock() - started))

    def _measure_baseline(self, baseline: Entry) -> float:
        count = max(FIRST_SAMPLES, _turn(baseline)) if baseline.time_us < 1e5 else 1
        return steady_mean(self._samples(baseline.config, count))

    def _correct_drift(self) -> None:
        """Scale each time to the device's usual speed. Measure again the contenders whose stretch saw a change."""
        usable, drift = self.usable(), self.drift
        if not usable or not drift.marks_us:
            return
        level_us = drift.level_us()

        def correct(entry: Entry) -> None:
            factor = drift.factor(entry.stretch, level_us)
            if correctable(factor):
                entry.time_us /= factor
                self.changed[entry] = None

        for entry in usable:
            correct(entry)
        reach_us = min(entry.time_us for entry in usable) * LOSER_RATIO * drift.swing()
        touched = [entry for entry in usable if drift.touched(entry.stretch) and entry.time_us <= reach_us]
        until = self._clock() + FINAL_S
        for entry in sorted(touched, key=lambda entry: entry.time_us):
            if self._clock() > until:
                break
            with self._blame(entry):
                self._sample(entry)
                self._mark()
                correct(entry)
                self.changed[entry] = None

    def _hold_final(self, usable: Sequence[Entry]) -> bool:
        baseline = min(usable, key=lambda entry: entry.position)
        contenders = _contenders(usable, self.disturbed)
        finalists = list(dict.fromkeys([*contenders, baseline]))
        for entry in finalists:
            with self._blame(entry):
                self.bench.confirm(entry.config, 2)
        final: Final[Entry] = Final()
        samples: dict[Entry, list[float]] = {entry: [] for entry in finalists}
        until = self._clock() + FINAL_S
        while not final.settled() and (final.rounds < 3 or self._clock() < until):
            times = {}
            # Alternate directions, so that no finalist always follows the same one.
            for entry in finalists[:: -1 if final.rounds % 2 else 1]:
                # The speed-up over the baseline needs an interval, however clear its loss.
                is_wanted = entry is baseline and len(samples[entry]) < CONFIDENT_ROUNDS
                if entry.usable and (is_wanted or entry not in final.resting):
                    with self._blame(entry):
                        turn = self._samples(entry.config, _turn(entry))
                        samples[entry] += turn
                        times[entry] = steady_mean(turn)
            final.add_round(times)
        order = final.order({entry: entry.position for entry in finalists})
        while order:
            with self._blame(order[0]):
                self.bench.confirm(order[0].config, int(min(16, 20_000 // order[0].time_us)))
            self._follow_vote()
            if order[0].usable:
                break
            del order[0]
        order = [entry for entry in order if entry.usable]
        # If the best contender fell, configs that it kept out of the final deserve one.
        if not order or not (contenders[0].usable or {*_contenders(self.usable(), self.disturbed)} <= {*finalists}):
            return False
        if min(self.usable(), key=lambda entry: entry.position) is not baseline:
            return False
        self._crown(order, final.times_us(), samples)
        return True

    def _crown(self, order: list[Entry], times_us: dict[Entry, float], samples: dict[Entry, list[float]]) -> None:
        # The final ran at one speed of the device, and screening perhaps at another.
        shift = statistics.median(times_us[entry] / entry.time_us for entry in order)
        if correctable(shift):
            for entry in self.usable():
                entry.time_us *= shift
                self.changed[entry] = None
        for entry in order:
            entry.time_us, entry.samples_us = times_us[entry], samples[entry]
            self.changed[entry] = None
        # A slow baseline ran in the final for the speed-up's sake. A rank would put it above faster configs.
        others_us = min((entry.time_us for entry in self.usable() if entry not in order), default=float("inf"))
        for rank, entry in enumerate(order, 1):
            if rank == 1 or entry.time_us <= max(others_us, order[0].time_us * (1 + _FINALIST_MARGIN)):
                entry.final_rank = rank

    def _follow_vote(self) -> None:
        dissenters = self.bench.dissenters()
        for config in self._dissenters.symmetric_difference(dissenters):
            if (entry := self.entries.get(config)) is not None:
                entry.dissent = dissenters.get(config)
                self.changed[entry] = None
        self._dissenters = {config for config in dissenters if config in self.entries}

    @contextlib.contextmanager
    def _blame(self, entry: Entry) -> Iterator[None]:
        try:
            slices.pause()
            yield
        except Failure as failure:
            # A fresh object: the caught one's traceback would keep tensors alive.
            entry.failure = Failure(failure.status, failure.message)
            self.changed[entry] = None


def _turn(entry: Entry) -> int:
    return int(min(9, _TURN_US // entry.time_us)) | 1


def _contenders(usable: Sequence[Entry], disturbed: bool) -> list[Entry]:
    """The entries that could be the fastest, best first: as many as fit the final's time, but at least two."""

    def interval_us(entry: Entry) -> tuple[float, float]:
        low, high = median_interval(entry.samples_us)
        correction = entry.time_us / statistics.median(entry.samples_us)
        return low * correction, high * correction

    ranked = sorted(usable, key=lambda entry: (entry.time_us, entry.position))
    best_us = ranked[0].time_us
    reach_us = min(interval_us(ranked[0])[1], best_us * LOSER_RATIO) * (1 + _FINALIST_MARGIN)
    close = [entry for entry in ranked if interval_us(entry)[0] <= reach_us]
    room = int(min(MAX_FINALISTS, max(2, FINAL_S * 1e6 / (3 * best_us))))
    if disturbed:  # Other work only ever adds time, so a config's best sample says the most.
        close = list(dict.fromkeys([ranked[0], *sorted(usable, key=lambda entry: min(entry.samples_us))]))
    return (close if len(close) > 1 else ranked[:2])[:room]
