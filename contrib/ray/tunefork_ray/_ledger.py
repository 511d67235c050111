"""Keeps the results from all devices: whose verdict counts, who meets in the final, and what the vote leaves open."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Iterator

import attrs

from tunefork import BaselineRun, Config, Findings, Trial

# The finalists are the best by their devices' baselines, and, as a baseline has noise too, the best by plain time.
_BY_BASELINE, _BY_TIME = 8, 4
_ENOUGH_VOTERS = 5


@attrs.define(eq=False)
class Heat:
    """One run of the inner provider on one device. Its times compare with each other, and its configs vote together."""

    device: str
    sent: dict[int, None] = attrs.Factory(dict)
    """The numbers of its configs, in order."""
    trials: dict[int, Trial] = attrs.Factory(dict)
    findings: Findings = attrs.Factory(Findings)
    complete: bool = False

    def time_us(self, number: int) -> float | None:
        return self.trials[number].time_us if number in self.trials else None


@attrs.define(eq=False)
class Entry:
    """One config of the search, from when it is proposed to the trial that counts for it."""

    number: int
    config: Config
    heat: Heat | None = None
    """The one heat whose verdict counts. Others may measure the config too, as their baseline."""
    trial: Trial | None = None
    package: bytes | None = None
    compile_s: float | None = None
    losses: int = 0
    """How often the process that had it was lost."""

    @property
    def usable(self) -> bool:
        return self.trial is not None and self.trial.status == "ok"


class Ledger:
    """All the entries and heats of one run. It decides which finals are needed, and knows nothing of Ray."""

    def __init__(self, objective: str | None, voting: bool) -> None:
        self._objective, self._voting = objective, voting
        self.entries: list[Entry] = []
        self.heats: list[Heat] = []
        self.open: set[Entry] = set()
        """Those with no trial yet."""
        self._changed: dict[Entry, Trial] = {}
        self._final: Heat | None = None

    def add(self, config: Config) -> Entry:
        entry = Entry(len(self.entries), config)
        self.entries.append(entry)
        self.open.add(entry)
        return entry

    def settle(self, entry: Entry, trial: Trial) -> None:
        """Make `trial` the one that counts for an entry."""
        compile_s = trial.compile_s if entry.compile_s is None else entry.compile_s
        trial = attrs.evolve(trial, config=entry.config, compile_s=compile_s)
        self.open.discard(entry)
        if trial != entry.trial:
            entry.trial = self._changed[entry] = trial

    def add_trial(self, heat: Heat, number: int, trial: Trial) -> None:
        """Keep a trial that a heat delivered. It settles the entry only if that belongs to this heat."""
        heat.trials[number] = trial = attrs.evolve(trial, device=heat.device)
        if self.entries[number].heat is heat:
            self.settle(self.entries[number], attrs.evolve(trial, final_rank=None))

    def news(self) -> list[Trial]:
        """The trials that are new or revised since the last call."""
        changed, self._changed = self._changed, {}
        return [*changed.values()]

    def baseline(self, patient: bool = False) -> Entry | None:
        """The first usable config. With `patient`, none while an earlier one may yet prove usable."""
        first = next((entry for entry in self.entries if entry.usable or (patient and entry in self.open)), None)
        return first if first is not None and first.usable else None

    def awaits_agreement(self) -> bool:
        """Whether a vote is still undecided, and has so few configs that more may decide it."""
        is_decided = any(heat.findings.checked and not heat.findings.tied for heat in self.heats)
        return self._voting and not is_decided and sum(map(self._voted, self.entries)) < _ENOUGH_VOTERS

    def only_heat(self) -> Heat | None:
        """If one heat saw every config and ran to its end, its own final and vote stand."""
        heats = {entry.heat for entry in self.entries if entry.heat is not None and entry.trial is not None}
        return next((heat for heat in heats if heat.complete), None) if len(heats) == 1 else None

    def crown(self, final: Heat) -> None:
        """Let a final's verdicts replace all earlier ones. Each final holds the survivors of the one before."""
        self._final = final
        usable = [number for number, trial in final.trials.items() if trial.status == "ok"]
        ranks = {number: rank for number in usable if (rank := final.trials[number].final_rank)}
        if not ranks:
            by_time = sorted(usable, key=lambda number: (final.trials[number].time_us, number))
            ranks = {number: rank for rank, number in enumerate(by_time, 1)}
        for number, trial in final.trials.items():
            self.entries[number].heat = final
            self.settle(self.entries[number], attrs.evolve(trial, final_rank=ranks.get(number)))

    def finals(self) -> Iterator[list[Entry]]:
        """The entries of each final that is needed. Hold it and `crown` it before asking for the next."""
        met: set[Entry] = set()
        wanted = {*self._contenders(), *self._witnesses()}
        while not wanted <= met:
            baseline, usable = self.baseline(), [entry for entry in wanted if entry.usable]
            # Those outvoted in one final still vote in the next.
            met |= wanted
            yield sorted((entry for entry in met if self._voted(entry)), key=lambda entry: entry.number)
            wanted = set(self._contenders() if any(not entry.usable for entry in usable) else self._leader())
            assert self._final is not None
            if self._voting and baseline is not None and not self._sound(self._final, baseline):
                wanted.update(filter(self._voted, self.entries))

    def findings(self) -> Findings:
        known = [heat.findings for heat in self.heats if heat.trials]
        if self._final is not None:
            findings = self._final.findings
        else:  # The votes of single devices prove nothing yet.
            by_reference = any(each.checked == "reference" for each in known)
            findings = Findings(checked="reference" if by_reference else None)
        baseline = self.baseline()
        runs = () if baseline is None else tuple(run for heat in self.heats for run in _runs(heat, baseline.number))
        return attrs.evolve(findings, baseline_runs=runs)

    def _costs(self) -> dict[Entry, float]:
        costs = ((entry, entry.trial.cost(self._objective)) for entry in self.entries if entry.trial and entry.usable)
        return {entry: cost for entry, cost in costs if cost is not None}

    def _leader(self) -> list[Entry]:
        """A rank in the final does not beat a better objective, so the best by that must have been in the final."""
        costs = self._costs()
        return [min(costs, key=costs.__getitem__)] if costs and self._objective is not None else []

    def _contenders(self) -> list[Entry]:
        if (baseline := self.baseline()) is None:
            return []
        costs = self._costs()
        levels = {heat: time_us for heat in self.heats if (time_us := heat.time_us(baseline.number))}
        usual_us = statistics.median(levels.values()) if levels else 1.0

        def relative(entry: Entry) -> float:
            return costs[entry] / (levels.get(entry.heat, usual_us) if entry.heat and not self._objective else 1)

        return [baseline, *sorted(costs, key=relative)[:_BY_BASELINE], *sorted(costs, key=costs.__getitem__)[:_BY_TIME]]

    def _witnesses(self) -> Iterable[Entry]:
        """Who else must be in the final, for its vote to come out as one among all configs would.

        Every heat runs the baseline. Where that wins the vote, the heat's usable configs agree with it, and so with
        those of other such heats. If they are most of all voters, they are right, and only the other heats' configs
        are in doubt: these vote again, outnumbered by right ones. If not, all vote again.
        """
        if not self._voting:
            return ()
        voters = [entry for entry in self.entries if self._voted(entry)]
        if (baseline := self.baseline()) is None:
            return voters
        sound = {heat for heat in self.heats if self._sound(heat, baseline)}
        agreed = [entry for entry in voters if entry.usable and (entry.heat in sound or entry is baseline)]
        doubted = [entry for entry in voters if entry.heat not in sound and entry is not baseline]
        twins = sum(entry.trial is not None and entry.trial.status == "duplicate" for entry in voters)
        if 2 * len(agreed) <= len(voters) - twins:
            return voters
        return [*doubted, *agreed[: len(doubted) + 1]]

    def _sound(self, heat: Heat, baseline: Entry) -> bool:
        """Whether the baseline is on the winning side of the heat's vote, on every output that any heat decided."""
        if heat.time_us(baseline.number) is None:
            return False
        if heat.findings.checked is None:
            return not heat.findings.left_out
        decided = (other.findings for other in self.heats if other.findings.checked)
        return all({*heat.findings.left_out} <= {*other.left_out} for other in decided)

    @staticmethod
    def _voted(entry: Entry) -> bool:
        return entry.trial is not None and entry.trial.status in ("ok", "duplicate", "wrong")


def _runs(heat: Heat, baseline: int) -> list[BaselineRun]:
    """The inner provider's own runs are of the first config that was usable there, which may be another."""
    first = next((number for number in heat.sent if heat.time_us(number) is not None), None)
    if first == baseline and heat.findings.baseline_runs:
        return [BaselineRun(heat.device, run.time_us) for run in heat.findings.baseline_runs]
    return [BaselineRun(heat.device, heat.time_us(baseline))] if baseline in heat.trials else []
