"""Errors that the user asks for: a faulty config, by `fail_on="wrong"`, and a key with no winner, by `on_miss`."""

from __future__ import annotations

from .._errors import Miss, TuneforkError, first_line
from .._model.arrays import find_arrays
from .._model.result import UNSAFE, Result
from .._run.history.misses import explain_miss
from .._run.plan import Plan
from .._store.keys import spell
from . import run_session

_MAX_NAMED = 3


class FaultyConfigs(TuneforkError):
    """A search has met faulty configs, and the user asked to hear of it."""


def fail_on_faults(result: Result) -> None:
    faulty = [trial for trial in result.trials if trial.status in UNSAFE]
    if faulty:
        named = [f"{trial.config}: {trial.status} ({first_line(trial.error or 'as stored')})" for trial in faulty]
        message = f"{len(faulty)} of {len(result.trials)} configs of {result.name} are faulty: "
        message += "; ".join(named[:_MAX_NAMED])
    elif result.tied:
        message = f"the configs of {result.name} disagree on {', '.join(result.tied)}"
    else:
        return
    run_session.report_fault(message)
    raise FaultyConfigs(message)


def fail_on_miss(plan: Plan, *, is_past_rule: bool = False) -> None:
    """Raise `Miss`, unless the call has no work: an empty grid, or for a function with no grid, an empty array."""
    problem = plan.problem
    if problem.grid is None and any(0 in array.shape for array in find_arrays(problem.arguments.values())):
        return
    if problem.adapter.is_idle(problem):
        return
    if plan.stored_search is None:
        raise Miss(f"{problem.name} has no winner, and on_miss is error: no store can hold its key")
    call, why = spell(plan.stored_search.key_folder.key.call), explain_miss(plan.stored_search)
    if is_past_rule:
        why = "its dispatch rule ends below these sizes, so sweep further"
    raise Miss(f"{problem.name} has no winner for {call}, and on_miss is error: {why}")
