"""`fail_on="wrong"`: a config that is wrong, unstable or crashes is an error, even though another has won."""

from __future__ import annotations

from .._errors import TuneforkError, first_line
from .._model.result import FAULTY, Result
from . import run_session

_MAX_NAMED = 3


class FaultyConfigs(TuneforkError):
    """A search has met faulty configs, and the user asked to hear of it."""


def fail_on_faults(result: Result) -> None:
    faulty = [trial for trial in result.trials if trial.status in (*FAULTY, "crash")]
    if not faulty:
        return
    named = [f"{trial.config}: {trial.status} ({first_line(trial.error or 'as stored')})" for trial in faulty]
    message = f"{len(faulty)} of {len(result.trials)} configs of {result.name} are faulty: "
    message += "; ".join(named[:_MAX_NAMED])
    run_session.report_fault(message)
    raise FaultyConfigs(message)
