"""Adds up the verdicts of a run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._model.config import Config
from ..._model.kernel import Kernel
from ..._model.result import FAULTY, Checked
from .commands import Commands
from .results import Counterexample, Skipped, Split, Stop, Unusable, Verification
from .shapes import Case
from .shrink import Sighting
from .verdicts import Verdicts


class Tally:
    """All that one run has seen so far. It can be summed up at any moment."""

    def __init__(self, kernel: Kernel, seed: int, commands: Commands, wanted: Mapping[str, Any] | None) -> None:
        self.name: str = kernel.name or getattr(kernel.fn, "__name__", None) or "the kernel"
        self.shapes_planned = 0
        self.sightings: dict[Config, Sighting] = {}
        """The smallest known failure of each config that has one."""
        self._kernel, self._seed, self._commands, self._wanted = kernel, seed, commands, wanted
        self._found_at: dict[Config, Case] = {}
        self._planned: set[Config] | None = None
        self._configs: set[Config] = set()
        self._cases: set[Case] = set()
        self._skipped: dict[Case, Skipped] = {}
        self._splits: dict[Case, Split] = {}
        self._unusable: dict[Config, Unusable] = {}
        self._left_out: dict[str, None] = {}
        self._checked: Checked | None = None

    @property
    def no_config_matched(self) -> bool:
        """Whether calls were made, and none had a config to check."""
        return self._planned is not None and not self._planned

    @property
    def all_failed(self) -> bool:
        return bool(self._planned) and self.sightings.keys() == self._planned

    def plan(self, configs: Sequence[Config]) -> None:
        self._planned = {*(self._planned or ()), *configs}

    def skip(self, case: Case, reason: str) -> None:
        self._skipped.setdefault(case, Skipped(shape=case.shape, dtype=case.dtype, reason=reason))

    def add(self, case: Case, verdicts: Verdicts) -> None:
        where: dict[str, Any] = {"shape": case.shape, "dtype": case.dtype}
        for trial in verdicts.failed:
            self._found_at[trial.config] = case
            self.sightings[trial.config] = Sighting(trial, case, verdicts.sound)
        for trial in verdicts.unusable:
            unusable = Unusable(config=trial.config, status=trial.status, error=trial.error or "", **where)
            self._unusable.setdefault(trial.config, unusable)
        if verdicts.split:
            command = self._commands.repeat(case, self._wanted)
            self._splits.setdefault(case, Split(reason=verdicts.split, command=command, **where))
        if verdicts.right or verdicts.failed:
            self._cases.add(case)
            self._configs.update(verdicts.right, (trial.config for trial in verdicts.failed))
            self._checked = self._checked or verdicts.checked
        elif not verdicts.split:
            self.skip(case, verdicts.unchecked or "the config cannot run")
        self._left_out.update(dict.fromkeys(verdicts.left_out))

    def summary(self, elapsed_s: float, stopped: Stop, sampled: bool) -> Verification:
        return Verification(
            name=self.name,
            target=self._kernel.target,
            seed=self._seed,
            failures=tuple(map(self._counterexample, self.sightings.values())),
            splits=tuple(self._splits.values()),
            skipped=tuple(each for case, each in self._skipped.items() if case not in self._cases),
            unusable=tuple(self._unusable.values()),
            checked=self._checked,
            left_out=tuple(self._left_out),
            configs_checked=len(self._configs),
            configs_planned=len(self._planned or ()),
            sampled=sampled,
            shapes_checked=len(self._cases),
            shapes_planned=self.shapes_planned,
            elapsed_s=elapsed_s,
            stopped=stopped,
        )

    def _counterexample(self, sighting: Sighting) -> Counterexample:
        trial, case = sighting.trial, sighting.case
        # Two witnesses outvote a config, and one shows that not every config raises.
        needed = 2 if self._kernel.reference is None and trial.status in FAULTY else int(trial.status == "launch_error")
        witnesses = sorted(sighting.witnesses, key=lambda config: config in self.sightings)[:needed]
        return Counterexample(
            config=trial.config,
            shape=case.shape,
            dtype=case.dtype,
            status=trial.status,
            error=trial.error or "",
            command=self._commands.repeat(case, trial.config, witnesses),
            found_at=self._found_at[trial.config].shape,
        )
