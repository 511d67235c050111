"""What runs where configs give different answers, and no vote or evidence says which is right."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from ..._errors import warn_once
from ..._model.config import Config
from ..._model.problem import Problem
from ..._model.result import Result, Trial

_UNDECIDED = "the configs disagree, and no majority says which is right"


def _disputed(result: Result) -> tuple[str, ...]:
    """The outputs that cannot be scratch. Where nothing was checked, that is all that were left out."""
    return result.tied or (result.left_out if result.checked is None and len(result.ranked) > 1 else ())


def is_disputed(result: Result) -> bool:
    """Whether its configs differed in an output that cannot be scratch, and nothing said which are right."""
    return bool(_disputed(result))


def with_own_config(problem: Problem, result: Result, form: Callable[[Config], Config] = lambda each: each) -> Result:
    """A disputed result in which only the default or first listed config is left, as that would run with no tuner.

    A config that skips some of the work tends to be the fastest, so time must not decide. Any other result comes back
    as it is, and so does one whose problem has no such config, or does not keep it. `form` turns the problem's configs
    into the result's.
    """
    if not is_disputed(result):
        return result
    usable = {trial.config for trial in result.ranked}
    if (own := next((config for config in map(form, _own_configs(problem)) if config in usable), None)) is None:
        return result
    trials = (
        trial if trial.time_us is None or trial.config == own else Trial(trial.config, "rejected", error=_UNDECIDED)
        for trial in result.trials
    )
    return attrs.evolve(result, trials=tuple(trials), tied=_disputed(result))


def warn_of_dispute(problem: Problem, result: Result) -> None:
    if outputs := ", ".join(_disputed(result)):
        runs = f"so it runs untuned, with {result.best.config}" if _own_configs(problem) else "and the fastest is used"
        way_out = "give reference=" if "return" in result.tied else "give reference=, or name the real outputs="
        warn_once(f"the configs of {problem.name} disagree on {outputs}, {runs}: {way_out}")


def _own_configs(problem: Problem) -> list[Config]:
    listed = problem.space if problem.space.explicit else ()
    return [*filter(None, [problem.default]), *listed] if problem.keeps_own_config else []
