"""A bench that looks at the card while another measures."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence

import attrs

from tunefork import Config, Findings, kit

from . import energy
from .card import POWER_CAP, Card, Reading

# Clocks change no faster than this. Where NVML is slow, readings are rarer, and take at most this share of the time.
_READ_EVERY_S, _SHARE = 0.02, 0.05
# The caller and its timing worker. Until the search ends, an op's dry runs may have a third.
_OWN_CONTEXTS = 2
_COOL_S, _RETRIES = 0.05, 3
# The configs of least energy are measured again, for so many times as long.
_ENERGY_FINALISTS, _LONGER = 3, 3


class Watched(kit.WrappedBench):
    """Adds the card's readings and energy to another bench's metrics, and samples again after throttling."""

    def __init__(
        self, inner: kit.Bench, card: Card, wait_s: float, window_s: float | None, objective: str | None
    ) -> None:
        super().__init__(inner)
        self._card, self._wait_s, self._window_s, self._objective = card, wait_s, window_s, objective
        self._energy_name = "energy" if objective == "energy" else "energy_uj"
        self._metrics: dict[Config, dict[str, float]] = {}
        self._reading: Reading | None = None
        self._next_read_at = 0.0
        self._repeated = 0
        self._endured: Counter[str] = Counter()
        self._strangers = 0

    def start(self) -> None:
        self.inner.start()
        self._strangers = self._card.strangers(_OWN_CONTEXTS + 1)

    def check(self, config: Config) -> None:
        self.inner.check(config)
        if self._window_s is not None:
            self._measure_energy(config, self._window_s)

    def sample(self, config: Config, count: int) -> Sequence[float]:
        for attempt in range(_RETRIES + 1):
            samples, reading = self.inner.sample(config, count), self._read()
            # Measuring energy drives a card to its cap, as real work would.
            throttles = reading.throttles - ({POWER_CAP} if self._window_s else set())
            if not throttles or attempt == _RETRIES or self._wait_s < _COOL_S:
                break
            self._repeated, self._wait_s, self._reading = self._repeated + 1, self._wait_s - _COOL_S, None
            time.sleep(_COOL_S)
        self._endured.update(throttles)
        metrics = self._metrics.setdefault(config, {})
        metrics.update({name: value for name, value in attrs.asdict(reading).items() if isinstance(value, int)})
        metrics["throttled"] = metrics.get("throttled", 0) + len(samples) * bool(throttles)
        return samples

    def metrics(self, config: Config) -> Mapping[str, float]:
        return {**self.inner.metrics(config), **self._metrics.get(config, {})}

    def end_search(self) -> None:
        self.inner.end_search()
        self._strangers = max(self._strangers, self._card.strangers(_OWN_CONTEXTS))
        # The least of many noisy figures is too low, so the leaders are measured until they stay ahead.
        settled: set[Config] = set()
        ranked_by = "power_w" if self._objective == "power_w" else self._energy_name
        while self._window_s is not None and len(settled) < 3 * _ENERGY_FINALISTS:
            spent = {config: each[ranked_by] for config, each in self._metrics.items() if "power_w" in each}
            leaders = sorted(spent, key=spent.__getitem__)[:_ENERGY_FINALISTS]
            if (config := next((each for each in leaders if each not in settled), None)) is None:
                return
            settled.add(config)
            with contextlib.suppress(kit.Failure):  # The final runs it again, and blames it.
                self._measure_energy(config, _LONGER * self._window_s)

    def findings(self) -> Findings:
        findings, notes = self.inner.findings(), []
        if self._repeated:
            notes.append(f"the card was throttled, so {self._repeated} batches of samples were taken again")
        if self._endured:
            notes.append(f"some times stand though the card was throttled by {' and '.join(sorted(self._endured))}")
        if self._strangers:
            others = "another process" if self._strangers == 1 else f"{self._strangers} other processes"
            notes.append(f"{others} had the card open, which may have disturbed times and energy")
        return attrs.evolve(findings, notes=(*findings.notes, *notes))

    def _read(self) -> Reading:
        if (started := time.monotonic()) > self._next_read_at or self._reading is None:
            self._reading = self._card.read()
            self._next_read_at = started + max(_READ_EVERY_S, (time.monotonic() - started) / _SHARE)
        return self._reading

    def _measure_energy(self, config: Config, seconds: float) -> None:
        if found := energy.measure(self._card.energy_mj, lambda span_s: self.inner.sustain(config, span_s), seconds):
            self._metrics.setdefault(config, {}).update(
                {"power_w": found["power_w"], self._energy_name: found["energy_uj"]}
            )
