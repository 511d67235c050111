"""The stream of configs from the strategy to the provider, within the budgets."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs

from .._errors import TuneforkError, UsageError, describe
from .._model.config import Config, as_config
from .._model.contracts import Feed, Strategy
from .._model.result import Result, Trial
from .._model.search import Related, Search
from .._system.slices import slices
from .heuristics import Advice
from .history.prediction import Prediction
from .rematch import Rematch

# The search ends after this many proposals in a row that are repeats or rejected.
_MAX_USELESS = 100_000
# It also ends once so many usable trials lack the objective, and none has it.
_MAX_LACKING = 3
# The most configs that a vote gets once the time is spent, with those that fail.
_MAX_OVERTIME = 8
_A_MOMENT_S = 1e-3


class RunFeed(Feed):
    """The feed of one run. It draws configs from the strategy, and keeps the `Search` that the strategy reads current.

    It skips repeats, asks the heuristics whether to reject each config, and ends when a budget is spent.
    """

    def __init__(
        self,
        run: Result,
        advice: Advice,
        strategy: Strategy,
        publish: Callable[[Trial], None],
        earlier: Sequence[Trial] = (),
        spent_s: float = 0.0,
        related: Callable[[], Sequence[Related]] = tuple,
    ) -> None:
        self._run, self._advice, self._strategy, self._publish = run, advice, strategy, publish
        self._started, self._spent_s = slices.clock(), spent_s
        self._rematch = Rematch(earlier, run.objective)
        for trial in earlier:
            advice.observe(trial)
        prediction = Prediction(advice, related, run.objective)
        self._search = Search(
            space=advice.problem.space,
            default=advice.problem.default,
            rng=random.Random(run.seed),
            suggestions=advice.suggestions(),
            deferred=advice.defer,
            estimate=advice.estimate if run.objective is None else lambda config: None,
            related=prediction.related,
            predicted=prediction.first,
            objective=run.objective,
            max_trials=run.max_trials,
            limited=run.budget_s is not None or run.max_trials is not None,
            trials={trial.config: trial for trial in earlier},
            history=list(earlier),
        )
        self._proposals, self._exhausted = self._propose(), False
        self._derived = {trial.config: trial.derived for trial in earlier}  # In the order tried.
        self._counted, self._overtime = len(earlier), 0
        self._lacking: set[Config] = set()
        self._stopped: Literal["done", "budget", "max_trials", "error"] = "done"
        self.fault: Exception | None = None

    def take_overtime(self) -> Config | None:
        self._overtime += 1
        return self.take(ignores_time=self._overtime <= _MAX_OVERTIME)

    def take(self, ignores_time: bool = False) -> Config | None:
        search = self._search
        if (config := self._rematch.take()) is not None:
            search.pending.add(config)
            return config
        for _ in range(_MAX_USELESS):
            if self._run.max_trials is not None and self._counted >= self._run.max_trials:
                self._stopped = "max_trials"
                return None
            if self._derived and not ignores_time and self._left_s() == 0:
                self._stopped = "budget"
                return None
            self._stopped = "done"
            # A misspelt objective must not cost a whole search.
            if len(self._lacking) >= _MAX_LACKING and not any(search.cost(t) is not None for t in search.history):
                return None
            config = next(self._proposals, None)
            if config is None and (search.pending or self._exhausted):
                return None
            if config is None or search.tried(config):
                continue
            self._counted += 1
            self._derived[config] = {}
            search.pending.add(config)
            inside = config == search.default or config in search.space
            if reason := self._advice.reject(config) if inside else "the strategy left the space":
                self.report(Trial(config, "rejected", error=reason))
                continue
            self._derived[config] = self._advice.derive(config)
            return config
        return None

    def derived(self, config: Config) -> Mapping[str, Any]:
        return self._derived[config]

    def set_width(self, width: int) -> None:
        self._search.width = max(1, width)

    @property
    def time_left_s(self) -> float | None:
        left_s = self._left_s()
        # The stored leaders must reach the final, or a worse config would win it.
        return _A_MOMENT_S if left_s == 0 and self._rematch.outstanding else left_s

    def _left_s(self) -> float | None:
        if self._run.budget_s is None:
            return None
        return max(0.0, self._run.budget_s - self._spent_s - (slices.clock() - self._started))

    def _propose(self) -> Iterator[Config | None]:
        if (default := self._advice.problem.default) is not None:
            yield default
        try:
            for proposal in self._strategy.propose(self._search):
                yield None if proposal is None else as_config(proposal)
        except (Exception, SystemExit) as error:
            # The provider still gets to finish what is pending and to hold its final.
            kind = UsageError if isinstance(error, UsageError) else TuneforkError
            self.fault = kind(f"strategy {self._run.strategy} failed: {describe(error)}")
            self.fault.__cause__ = error
        self._exhausted = True

    def report(self, trial: Trial) -> None:
        """Take in a finished trial, or a revision of one, and pass it on to the heuristics and the handlers."""
        search, config = self._search, trial.config
        if config not in self._derived:
            raise TuneforkError(f"it reported a config that it was not given: {config}")
        earlier = search.trials.get(config)
        finished_s = earlier.finished_s if earlier else round(self._spent_s + slices.clock() - self._started, 3)
        trial = attrs.evolve(trial, derived=trial.derived or self._derived[config], finished_s=finished_s)
        # A config counts towards `max_trials` from when it is taken, and for as long as it is not rejected.
        was_counted = earlier is None or earlier.status != "rejected"
        self._counted += int(trial.status != "rejected") - int(was_counted)
        search.trials[config] = trial
        search.pending.discard(config)
        search.history.append(trial)
        self._rematch.report(trial)
        self._advice.observe(trial)
        self._publish(trial)
        if trial.status == "ok" and trial.cost(search.objective) is None:
            self._lacking.add(config)

    def outcome(self) -> Result:
        """The result so far, with the trials in the order in which their configs were taken."""
        finished = self._search.trials
        cut = bool(self._search.pending) and self.time_left_s == 0
        return attrs.evolve(
            self._run,
            trials=tuple(finished[config] for config in self._derived if config in finished),
            reused=self._rematch.reused,
            elapsed_s=slices.clock() - self._started,
            stopped="budget" if cut else self._stopped,
        )
