"""What runs where a vote is tied: the config that would run with no tuner.

A config that skips some of the work tends to be the fastest, so time must not decide.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from ..._errors import TuneforkError, warn_once
from ..._model.config import Config
from ..._model.problem import Problem
from ..._model.result import Result, Trial

_UNDECIDED = "the configs disagree, and no majority says which is right"


class Tied(TuneforkError):
    """Configs give different answers, and neither a majority nor the user has said which is to run."""


def own_configs(problem: Problem) -> Iterator[Config]:
    """The default and then the listed configs, of a problem that keeps its own."""
    if problem.keeps_own_config:
        yield from filter(None, [problem.default])
        yield from problem.space if problem.space.explicit else ()


def with_own_config(problem: Problem, result: Result) -> Result:
    """A tied result in which only the first usable one of `own_configs` is left. Any other comes back as it is."""
    usable = {trial.config for trial in result.ranked} if result.tied else set()
    if not usable or (own := next((config for config in own_configs(problem) if config in usable), None)) is None:
        return result
    trials = (
        trial if trial.time_us is None or trial.config == own else Trial(trial.config, "rejected", error=_UNDECIDED)
        for trial in result.trials
    )
    return attrs.evolve(result, trials=tuple(trials))


def needs_own_config(problem: Problem, result: Result) -> bool:
    """Whether the vote is tied, so that no other config may run."""
    return problem.keeps_own_config and bool(result.tied)


def is_deadlocked(problem: Problem, result: Result) -> bool:
    """Whether a search needs a config of the user's, and has none that works. Its fastest is then no winner."""
    return needs_own_config(problem, result) and result.best.config not in own_configs(problem)


def refuse_tie(problem: Problem, result: Result) -> None:
    """Raise `Tied` if the search is deadlocked."""
    if is_deadlocked(problem, result):
        raise Tied(
            f"the configs of {problem.name} disagree on {', '.join(result.tied)}, and no majority says which is right: "
            f"{_way_out(problem, result)}, or give a default= that works, or check=False if they may differ"
        )


def warn_of_tie(problem: Problem, result: Result, config: Config) -> None:
    """Say that the config runs, if the result is tied."""
    if outputs := ", ".join(result.tied):
        is_own = config in own_configs(problem)
        runs = f"so it runs untuned, with {config}" if is_own else "and the fastest is used"
        warn_once(f"the configs of {problem.name} disagree on {outputs}, {runs}: {_way_out(problem, result)}")


def _way_out(problem: Problem, result: Result) -> str:
    may_be_scratch = "return" not in result.tied and problem.outputs is None
    return "give reference=, or name the real outputs=" if may_be_scratch else "give reference="
