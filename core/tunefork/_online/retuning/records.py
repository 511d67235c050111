"""Which winners a search on other data may replace, and that search's dealings with the store."""

from __future__ import annotations

import contextlib

import attrs

from ..._errors import TuneforkError
from ..._model.config import Config
from ..._model.result import FAULTY, Result, Trial, TuningError
from ..._run.plan import Plan
from ..._store.folders import PinnedKeyFolder
from ..._store.sizes import Sizes
from ..call import Choice

_FAILED_ON_DATA = (*FAULTY, "crash", "timeout", "launch_error")


class Kept(Exception):
    """The old winner stays, for this cause. It is no `TuneforkError`, so that no unchecked attempt or guess follows."""


class Refuted(Kept):
    """The old winner is wrong on the other data, and stays only because no config is right on it."""

    def __init__(self, error: TuningError) -> None:
        super().__init__(error)
        self.error = error


def sizes_won_at(plan: Plan, choice: Choice) -> str | None:
    """The exact `Sizes` at which a winner was timed. None if they are unknown, or if nothing may take its place."""
    result = choice.result
    if result is None or result.objective is not None or len(result.ranked) < 2:
        return None
    if choice.origin == "tuned":
        return Sizes.of(plan.problem.arguments).exact
    # A pin or a bundle is the user's word on what is to run.
    if plan.stored_search is None or isinstance(plan.stored_search.key_folder, PinnedKeyFolder):
        return None
    record = plan.stored_search.own_record()[1]
    return record.confirmed[0] if record is not None and record.confirmed else None


@attrs.frozen
class SearchAgain:
    """Stands in for `Plan.carry_out` while a key that has `won` a search is tuned on other data.

    The store sees nothing of the search until it has succeeded. So the old record serves other processes meanwhile, and
    times from two sets of data are never mixed.
    """

    won: Result
    retimed_us: float
    """What its winner takes on the other data."""
    since: float
    """A record that was finished after this time is taken as it is, so that ranks search once between them."""

    def carry_out(self, plan: Plan, unstored: Plan) -> Result:
        """The new result, in place of the record of `plan`. `unstored` is the same plan with no store."""
        stored_search = plan.stored_search
        with contextlib.nullcontext() if stored_search is None else stored_search.key_folder.lock():
            newer = None if stored_search is None else stored_search.settled(self.since)
            is_fit = newer is not None and self._will_do(newer) and newer.best.config not in self._faults
            if newer is not None and is_fit and plan.confirmer.holds(newer.best.config, newer):
                return newer
            if stored_search is not None:
                stored_search.start_over()
            result = self._search(unstored)
            if stored_search is not None:
                stored_search.keep(result)
            return result

    def _search(self, plan: Plan) -> Result:
        old = self.won.best.config
        try:
            found = plan.carry_out()
            result = self._without_known_faults(found)
            if self._refutes(found):  # Any config that is right on the data at hand is better than the old winner.
                return result if result.ranked else found
            if not result.ranked:
                raise TuningError(result)
        except TuningError as error:
            if old not in plan.problem.space:
                raise  # As in the first search, the tuner goes on to other configs.
            raise (Refuted(error) if self._refutes(error.result) else Kept(str(error))) from None
        except TuneforkError as error:
            raise Kept(str(error)) from None
        # A lone config has no check. It is only the first step to a wider search.
        if plan.problem.space.size > 1 and not self._will_do(result):
            raise Kept("no winner could be checked on a real call's data")
        was_passed_over = old in plan.problem.space and all(trial.config != old for trial in result.trials)
        if was_passed_over and (result.best.time_us or 0) >= self.retimed_us:
            raise Kept("no config that its budget allowed is faster")
        return result

    @property
    def _faults(self) -> dict[Config, Trial]:
        return {trial.config: trial for trial in self.won.trials if trial.status in _FAILED_ON_DATA}

    def _without_known_faults(self, result: Result) -> Result:
        """The program may meet the first data again, so what failed on that stays barred."""
        faults = self._faults
        return attrs.evolve(result, trials=tuple(faults.get(trial.config, trial) for trial in result.trials))

    def _refutes(self, result: Result) -> bool:
        """Whether the old winner has given a wrong answer in it, or has crashed."""
        old = self.won.best.config
        return any(trial.config == old and trial.status in (*FAULTY, "crash") for trial in result.trials)

    def _will_do(self, result: Result) -> bool:
        """Whether it is checked as well as the old one."""
        is_checked = result.checked is not None and {*result.left_out} <= {*self.won.left_out}
        return not result.idle and result.stopped != "error" and (is_checked or self.won.checked is None)
