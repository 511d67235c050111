"""What the store knows of a search already, and how it keeps what is new."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import attrs

from ..._model.config import Config
from ..._model.result import Checked, Result, Trial
from ..._store import files
from ..._store.causes import storable_error, without_details
from ..._store.folders import LOG, KeyFolder, PinnedKeyFolder
from ..._store.records import ConfigCodec, Record, trial_from_json, trial_to_json
from ..._store.sizes import Sizes
from ..._system.slices import slices
from ..._text import short_hash
from ..heuristics import Advice
from .disputes import is_deadlocked, may_be_scratch, needs_default

_MAX_CONFIRMED = 4096


def read_log_line(data: Any) -> tuple[float, Trial]:
    """One line of a search's log: the seconds spent so far, and a trial."""
    return float(data["spent_s"]), trial_from_json(data["trial"])


def with_faults(result: Result, faults: Mapping[Config, Trial]) -> Result:
    """The result with these trials in place of its own for the same configs."""
    return attrs.evolve(result, trials=tuple(faults.get(trial.config, trial) for trial in result.trials))


def barring(result: Result, faults: Mapping[Config, Trial]) -> Result:
    """As `with_faults`, unless no config would be left."""
    return barred if faults and (barred := with_faults(result, faults)).ranked else result


def _with_refuted(record: Record, faults: Iterable[Trial]) -> Record:
    """The record lists these portable trials as refuted, and takes them for its own unless no config would be left."""
    refuted = {trial.config: trial for trial in (*record.refuted, *faults)}
    result = barring(record.result, refuted)
    if result.best.config != record.result.best.config:
        result = attrs.evolve(result, snippet=None)
    return attrs.evolve(record, result=result, refuted=tuple(refuted.values()))


class StoredSearch:
    """One search's place in the store. A plan makes it, and it lasts as long as the plan.

    It finds the finished result, resumes from logs and from searches of other spaces, and keeps what is new. `method`
    is a digest of how trials are chosen, checked and timed. Only trials of one method are ever mixed. `depends` is as
    in a `Record`. It is part of the method, and a record from before it was kept answers once it has been confirmed.
    What records from before the time `since` have refuted does not count, as the user has asked for a new search.
    """

    def __init__(
        self, key_folder: KeyFolder, advice: Advice, run: Result, method: str, space: str, depends: str, since: float
    ) -> None:
        self.key_folder, self._advice, self._run = key_folder, advice, run
        self.codec = ConfigCodec(advice.problem)
        self.depends, self._plain_name = depends, f"{method}-{space}"
        self.method = short_hash(method + depends) if depends else method
        self.name = f"{self.method}-{space}"
        self._log = f"{self.name}-{time.time_ns()}.jsonl"
        self._logging: bool | None = None
        self._outdated: list[str] = []
        self._converged = False
        self._since = since
        self.refuted_here: Mapping[Config, Trial] = {}
        """What this process has refuted at the key. A new record lists it, beside what the others list."""
        self.spent_s = 0.0
        self._started = slices.clock()

    def settled(self, since: float = 0.0) -> Result | None:
        """The stored result, if this very search was finished after the time `since` and no more is asked of it."""
        _, record = self.own_record()
        if record is None or (since and record.finished.timestamp() < since) or not self._suffices(record):
            return None
        stored = record.result
        trials = tuple(self._decoded(stored.trials))
        result = attrs.evolve(stored, device=self._run.device, default=self._run.default, shape=self._run.shape)
        result = attrs.evolve(result, trials=trials, reused=len(trials), flops=self._run.flops or stored.flops)
        winner = self.codec.decode(stored.best.config)
        is_its_own = self.tie_breaker(stored) in (None, winner) and self.has_winner(stored)
        return result if result.ranked and result.best.config == winner and is_its_own else None

    def tie_breaker(self, stored: Result) -> Config | None:
        """The default, if it takes the place of a stored result's winner because the vote was tied.

        The winner is another if the default has been edited, or if `tune` or the first release made the record.
        """
        problem = self._advice.problem
        if not needs_default(problem, stored) or problem.default is None or self._advice.reject(problem.default):
            return None
        failed = {self.codec.decode(trial.config) for trial in stored.trials if trial.time_us is None}
        return None if problem.default in failed else problem.default

    def has_winner(self, stored: Result) -> bool:
        """False for a stored tie that no default can break."""
        return not needs_default(self._advice.problem, stored) or self.tie_breaker(stored) is not None

    def results_in(self, key_folder: KeyFolder) -> tuple[list[Result], list[Result]]:
        """A key's stored results, and those of them that a guess may come from.

        The one made with the same settings is first, and then the newest. What the first release left out of a vote is
        scratch as a rule, if the configs agreed elsewhere. So a deployment that cannot search keeps that winner, at
        the very key where it has been running.
        """
        records = {name: record for name, record in key_folder.records().items() if self.fits(record)}
        names = sorted(records, key=lambda name: name == f"{self.name}.json")
        ordered = [records[name] for name in reversed(names)]
        decided = (
            each.result
            for each in ordered
            if self.has_winner(each.result) or (key_folder is self.key_folder and self._was_trusted(each))
        )
        return [each.result for each in ordered], list(decided)

    def _was_trusted(self, record: Record) -> bool:
        result = record.result
        return record.depends is None and bool(result.checked) and may_be_scratch(self._advice.problem, result)

    def own_record(self) -> tuple[str, Record | None]:
        """The record of this very search, if there is one, after the name of its file."""
        for name in dict.fromkeys([f"{self.name}.json", f"{self._plain_name}.json"]):
            if (record := self.key_folder.record(name)) is not None and self.fits(record):
                return name, record
        return "", None

    def refutations(self) -> tuple[dict[Config, Trial], dict[str, Config]]:
        """The configs that this method's records have refuted, and by exact sizes those that are let off."""
        records = [each for each in self.key_folder.records(self.method).values() if each.refuted and self.fits(each)]
        records, thaw = [each for each in records if each.finished.timestamp() >= self._since], self.codec.thaw
        trials = (attrs.evolve(trial, config=thaw(trial.config)) for each in records for trial in each.refuted)
        pardons = [each for each in records if each.has_refuted_winner]
        let_off = {sizes: thaw(each.result.best.config) for each in pardons for sizes in each.confirmed}
        return {trial.config: trial for trial in trials}, let_off

    def fits(self, record: Record) -> bool:
        """Whether nothing that the record depends on is known to have changed."""
        return record.depends in (None, self.depends)

    def add_confirmation(self, winner: Config, sizes: Sizes, checked: Checked | None) -> None:
        """Keep that the winner has passed at these sizes. If that is not possible now, a later run checks again."""
        if isinstance(self.key_folder, PinnedKeyFolder):
            return
        with self.key_folder.lock_if_free() as is_held:
            name, record = self.own_record()
            if not is_held or record is None or self.codec.decode(record.result.best.config) != winner:
                return
            if record.depends is None:  # The first release could claim too much.
                record = attrs.evolve(record, result=attrs.evolve(record.result, checked=checked))
            counts = checked or record.has_refuted_winner
            listed = list(dict.fromkeys([*record.confirmed, *(attrs.astuple(sizes) if counts else ())]))
            confirmed = (*listed[:2], *listed[2:][-_MAX_CONFIRMED:])
            record = attrs.evolve(record, depends=self.depends, confirmed=confirmed)
            self.key_folder.write(name, record.to_json(), Record.from_json)

    def amend(self, doubted: Collection[Config], faults: Iterable[Trial]) -> None:
        """Tell the records of this method what other data has shown. A doubted winner loses its confirmations."""
        if isinstance(self.key_folder, PinnedKeyFolder):
            return
        unsure, refuted = set(map(self.codec.freeze, doubted)), list(map(self._frozen, faults))
        with self.key_folder.lock():
            for name, record in self.key_folder.records(self.method).items():
                amended = _with_refuted(record, refuted)
                if record.result.best.config in unsure:
                    amended = attrs.evolve(amended, confirmed=())
                if amended.to_json() != record.to_json() and self.fits(record):
                    self.key_folder.write(name, amended.to_json(), Record.from_json)

    def resume(self, afresh: bool) -> list[Trial]:
        """The trials that need not be made again. Call it under the key_folder's lock, just before the search."""
        self._started = slices.clock()
        timeout_s, has_truth = self._advice.problem.timeout_s, self._advice.problem.reference is not None
        known: dict[Config, Trial] = {}
        for name, record in self.key_folder.records(self.method).items():
            if not self.fits(record) or record.result.tied:  # Its trials would not vote again.
                continue
            kept = (each for each in record.result.trials if each.status != "timeout" or timeout_s <= record.timeout_s)
            known.update({trial.config: trial for trial in kept})
            if name == f"{self.name}.json":
                self.spent_s, self._converged = record.spent_s, record.converged
            elif afresh:
                self._outdated.append(name)
        for name in self.key_folder.names(LOG):
            if name.startswith(self.method):
                lines, whole = files.read_lines(self.key_folder.path / name, read_log_line)
                last = {trial.config: trial for _, trial in lines if trial.status != "timeout"}
                # A vote that was broken off has decided nothing, and would go on without the configs that were losing.
                known.update({config: each for config, each in last.items() if has_truth or each.status != "wrong"})
                if name.startswith(self.name):
                    self.spent_s = max([self.spent_s, *(spent_s for spent_s, _ in lines)])
                if whole and (afresh or name.startswith(self.name)):
                    self._outdated.append(name)
        trials = [
            attrs.evolve(each, final_rank=None) for each in self._decoded(known.values()) if each.status != "rejected"
        ]
        trials.sort(key=lambda trial: trial.config != self._run.default)  # A log has them in the order finished.
        usable = sum(trial.status == "ok" for trial in trials)
        # If all failed, the cause may have lain elsewhere, and be gone.
        if afresh or not usable:
            self.spent_s, self._converged = 0.0, False
            return []
        # A duplicate stands for nothing once the config that was measured in its place has left the space.
        orphans = usable < sum(trial.status == "ok" for trial in known.values())
        return [trial for trial in trials if not (orphans and trial.status == "duplicate")]

    def start_over(self) -> None:
        """In place of `resume`, for a search that takes nothing from the store, and replaces only its own record."""
        self._started, self.spent_s, self._converged = slices.clock(), 0.0, False

    def log(self, trial: Trial) -> None:
        """Append a trial to the search's log, from which an interrupted search resumes."""
        if self._logging is None:
            self._logging = self.key_folder.open()
        if self._logging and trial.status != "rejected":
            line = {"spent_s": round(self._spent_s(), 3), "trial": trial_to_json(self._frozen(trial))}
            self._logging = files.append(self._log_path, line, self.key_folder.root)

    def keep(self, result: Result) -> None:
        """Store a finished search. The log of any other stays, to be resumed."""
        if result.stopped in ("interrupted", "error"):
            return
        if not result.ranked or result.idle or is_deadlocked(self._advice.problem, result):
            self.key_folder.remove(self._log)
            return
        trials = tuple(self._frozen(trial) for trial in result.trials if trial.status != "rejected")
        default = None if result.default is None else self.codec.freeze(result.default)
        notes = tuple(note if note in self._run.notes else without_details(note) for note in result.notes)
        snippet = None if self.codec.has_arrays else result.snippet
        fn = self._advice.problem.adapter.unwrap(self._advice.problem.fn)
        record = Record(
            key=self.key_folder.key,
            definition=f"{getattr(fn, '__module__', '')}:{getattr(fn, '__qualname__', '<unnamed>')}",
            finished=datetime.now(timezone.utc),
            spent_s=round(self._spent_s(), 3),
            timeout_s=self._advice.problem.timeout_s,
            converged=self._converged or result.stopped == "done",
            result=attrs.evolve(result, trials=trials, default=default, notes=notes, snippet=snippet),
            depends=self.depends,
            confirmed=attrs.astuple(Sizes.of(self._advice.problem.arguments)) if result.checked else (),
        )
        stored, let_off = self.refutations()
        if refuted := {**stored, **self.refuted_here}:
            record = _with_refuted(record, map(self._frozen, refuted.values()))
            if record.has_refuted_winner:  # Another search may yet give this call a better one.
                winner, here = self.codec.thaw(record.result.best.config), Sizes.of(self._advice.problem.arguments)
                elsewhere = (sizes for sizes, config in let_off.items() if config == winner and sizes != here.exact)
                record = attrs.evolve(record, confirmed=tuple(elsewhere))
        if self.key_folder.write(f"{self.name}.json", record.to_json(), Record.from_json):
            self.key_folder.remove(self._log, *self._outdated)

    @functools.cached_property
    def _log_path(self) -> Path:
        return self.key_folder.path / self._log

    def _suffices(self, record: Record) -> bool:
        """Whether a stored search went at least as far as this one's budgets and timeout would take it."""
        run, stored = self._run, record.result
        if isinstance(self.key_folder, PinnedKeyFolder):
            return True
        if self._advice.problem.timeout_s > record.timeout_s and any(t.status == "timeout" for t in stored.trials):
            return False
        if run.budget_s is None and run.max_trials is None:
            return record.converged or len(stored.trials) >= run.space_size
        return (
            (run.budget_s, run.max_trials) == (stored.budget_s, stored.max_trials)
            or len(stored.trials) >= min(run.max_trials or math.inf, run.space_size + (run.default is not None))
            or (record.converged and len(stored.trials) >= run.space_size)
            or record.spent_s >= (run.budget_s or math.inf)
        )

    def _decoded(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        for trial in trials:
            if (config := self.codec.decode(trial.config)) is not None:
                if reason := self._advice.reject(config):
                    yield Trial(config, "rejected", error=reason)
                else:
                    yield attrs.evolve(trial, config=config, derived=self._advice.derive(config))

    def _frozen(self, trial: Trial) -> Trial:
        """The trial as it may be written down."""
        problem, config = self._advice.problem, self.codec.freeze(trial.config)
        error = storable_error(trial, has_arguments=bool(problem.args or problem.kwargs))
        if trial.status == "duplicate" and self.codec.has_arrays:  # Its error spells out another config.
            error = None
        same = error == trial.error and all(config[name] is value for name, value in trial.config.items())
        return trial if same else attrs.evolve(trial, config=config, error=error)

    def _spent_s(self) -> float:
        return self.spent_s + slices.clock() - self._started
