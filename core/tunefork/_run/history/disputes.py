"""What runs where configs give different answers, and no vote or evidence says which is right."""

from __future__ import annotations

from ..._errors import warn_once
from ..._model.problem import Problem
from ..._model.result import Result, Trial
from .stored_search import with_faults

_UNDECIDED = "the configs disagree, and no majority says which is right"


def is_disputed(result: Result) -> bool:
    """Whether usable configs differ in what cannot be scratch: the return value, or every output."""
    return bool(result.left_out) and (result.checked is None or "return" in result.left_out) and len(result.ranked) > 1


def with_own_config(problem: Problem, result: Result) -> Result:
    """A disputed result in which only the default or first listed config is left, as that would run with no tuner.

    A config that skips some of the work tends to be the fastest, so time must not decide. Any other result, and one
    with no such config, comes back as it is.
    """
    if not is_disputed(result):
        return result
    listed = [*filter(None, [problem.default]), *(problem.space if problem.space.explicit else ())]
    usable = {trial.config for trial in result.ranked}
    if (own := next((config for config in listed if config in usable), None)) is None:
        return result
    outputs = ", ".join(result.left_out)
    warn_once(f"the configs of {problem.name} disagree on {outputs}, so it runs untuned, with {own}: give reference=")
    others = (trial.config for trial in result.trials if trial.time_us is not None and trial.config != own)
    return with_faults(result, {config: Trial(config, "rejected", error=_UNDECIDED) for config in others})


def warn_of_dispute(name: str, result: Result) -> None:
    if is_disputed(result):
        outputs = ", ".join(result.left_out)
        warn_once(f"the configs of {name} disagree on {outputs}, and the fastest is used: give reference=")
