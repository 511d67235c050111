"""Which winners a search on other data may replace, and that search's dealings with the store."""

from __future__ import annotations

import contextlib

import attrs

from ..._errors import TuneforkError
from ..._model.config import Config
from ..._model.result import UNSAFE, Result, Trial, TuningError
from ..._run.history.stored_search import barring, with_faults
from ..._run.plan import Plan
from ..._store.folders import PinnedKeyFolder
from ..._store.sizes import Sizes
from ..call import Choice, strays

_FAILED_ON_DATA = (*UNSAFE, "timeout", "launch_error")


class Kept(Exception):
    """The old winner stays, for this cause. It is no `TuneforkError`, so that no unchecked attempt or guess follows."""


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
    return _stored_sizes(plan)


def _stored_sizes(plan: Plan) -> str | None:
    record = plan.stored_search.own_record()[1] if plan.stored_search else None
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
    has_reference: bool = False
    barred: dict[Config, Trial] = attrs.Factory(dict)
    """The configs that were refuted before it began."""
    plans: list[Plan] = attrs.Factory(list)
    """Those that it has carried out. Each may have a record of its own."""
    trials: dict[Config, Trial] = attrs.Factory(dict)
    """What has become of each config on the other data, over all attempts and refinements. A fault stays."""

    @property
    def refuted(self) -> dict[Config, Trial]:
        """The configs that have given a wrong answer on the other data, or have crashed.

        One that failed on the first data too may only be wrong at these sizes, and has not run at them.
        """
        faults = (trial for trial in self.trials.values() if trial.status in UNSAFE)
        first_faults = self._first_faults
        return {trial.config: trial for trial in faults if trial.config not in first_faults}

    @property
    def has_right_config(self) -> bool:
        """If not, the data may be at fault, and no config is worse than another for having failed on it."""
        return any(trial.time_us is not None for trial in self.trials.values())

    def note(self, result: Result) -> Result:
        """Take in a result on the other data. It comes back with the faults that earlier ones have shown."""
        # If all configs fail, only a reference can say that they are wrong, and only if their copies were large enough.
        if not result.ranked and (not self.has_reference or strays(TuningError(result))):
            return result
        result = with_faults(result, self.refuted)
        self.trials.update({trial.config: trial for trial in result.trials})
        return result

    def carry_out(self, plan: Plan, unstored: Plan) -> Result:
        """The new result, in place of the record of `plan`. `unstored` is the same plan with no store."""
        self.plans.append(plan)
        stored_search = plan.stored_search
        with contextlib.nullcontext() if stored_search is None else stored_search.key_folder.lock():
            # A search at other sizes has not shown what the old winner does at these.
            is_alike = stored_search is not None and _stored_sizes(plan) == Sizes.of(plan.problem.arguments).exact
            newer = stored_search.settled(self.since) if stored_search is not None and is_alike else None
            barred = {*self._first_faults, *self.refuted}
            is_fit = newer is not None and self._will_do(newer) and newer.best.config not in barred
            if newer is not None and is_fit and plan.confirmer.holds(newer.best.config, newer):
                return self.note(newer)
            if stored_search is not None:
                stored_search.start_over()
            result = self._search(unstored)
            if stored_search is not None:
                stored_search.keep(result)
            return result

    def _search(self, plan: Plan) -> Result:
        old = self.won.best.config
        try:
            found = self._noted_search(plan)
            if old in self.refuted and found.ranked:  # Any config that is right on the data at hand is better.
                return barring(found, self._first_faults)
            # The program may meet the first data again, so what failed on that stays barred.
            result = with_faults(found, self._first_faults)
            if not result.ranked:
                raise TuningError(result)
        except TuneforkError as error:
            if old in self.refuted or (isinstance(error, TuningError) and old not in plan.problem.space):
                raise  # As in the first search, the tuner goes on to other configs.
            raise Kept(str(error)) from None
        # A lone config has no check. It is only the first step to a wider search.
        if plan.problem.space.size > 1 and not self._will_do(result):
            raise Kept("no winner could be checked on a real call's data")
        was_passed_over = old in plan.problem.space and all(trial.config != old for trial in result.trials)
        if was_passed_over and (result.best.time_us or 0) >= self.retimed_us:
            raise Kept("no config that its budget allowed is faster")
        return result

    def _noted_search(self, plan: Plan) -> Result:
        try:
            return self.note(plan.carry_out())
        except TuningError as error:
            self.note(error.result)
            raise

    @property
    def _first_faults(self) -> dict[Config, Trial]:
        return {trial.config: trial for trial in self.won.trials if trial.status in _FAILED_ON_DATA} | self.barred

    def _will_do(self, result: Result) -> bool:
        """Whether it is checked as well as the old one."""
        is_checked = result.checked is not None and {*result.left_out} <= {*self.won.left_out}
        return not result.idle and result.stopped != "error" and (is_checked or self.won.checked is None)
