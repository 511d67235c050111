"""What runs where a vote is tied: the config that the user has named as the default, or none.

Time must not decide, as a config that skips some of the work tends to be the fastest. Nor does a config's place in a
list say that it is right.
"""

from __future__ import annotations

import attrs

from ..._errors import TuneforkError, warn_once
from ..._model.config import Config
from ..._model.problem import Problem
from ..._model.result import Result, Trial

_UNDECIDED = "the configs disagree, and no majority says which is right"
_MAX_NAMED = 4


class Tied(TuneforkError):
    """Configs give different answers, and neither a majority nor the user has said which is to run."""


def needs_default(problem: Problem, result: Result) -> bool:
    """Whether the vote is tied, so that only the default may run."""
    return problem.tie_keeps_default and bool(result.tied)


def with_only_the_default(problem: Problem, result: Result) -> Result:
    """A tied result in which only the default is left, if that is usable. Any other comes back as it is."""
    if not needs_default(problem, result) or all(trial.config != problem.default for trial in result.ranked):
        return result
    others = {trial.config for trial in result.ranked} - {problem.default}
    trials = (
        Trial(each.config, "rejected", error=_UNDECIDED) if each.config in others else each for each in result.trials
    )
    return attrs.evolve(result, trials=tuple(trials))


def is_deadlocked(problem: Problem, result: Result) -> bool:
    """Whether a search needs a default, and has none that works. Its fastest is then no winner."""
    return needs_default(problem, result) and result.best.config != problem.default


def may_be_scratch(problem: Problem, result: Result) -> bool:
    """Whether all that is tied are arguments, which the user has not named as outputs."""
    return "return" not in result.tied and problem.outputs is None


def refuse_tie(problem: Problem, result: Result) -> None:
    """Raise `Tied` if the search is deadlocked."""
    if is_deadlocked(problem, result):
        configs = [str(trial.config) for trial in result.trials if trial.time_us is not None]
        among = f" ({'; '.join(configs)})" if len(configs) <= _MAX_NAMED else ""
        unusable = "" if problem.default is None else ", and the default does not work"
        raise Tied(
            f"the configs of {problem.name}{among} disagree on {', '.join(result.tied)}, and no majority says which is "
            f"right{unusable}: {_way_out(problem, result)}, or check=False if they may differ. autotune also takes a "
            "default= to run untuned"
        )


def warn_of_tie(problem: Problem, result: Result, config: Config) -> None:
    """Say that the config runs, if the result is tied."""
    if outputs := ", ".join(result.tied):
        runs = f"so it runs untuned, with {config}" if config == problem.default else "and the fastest is used"
        warn_once(f"the configs of {problem.name} disagree on {outputs}, {runs}: {_way_out(problem, result)}")


def _way_out(problem: Problem, result: Result) -> str:
    return "give reference=, or name the real outputs=" if may_be_scratch(problem, result) else "give reference="
