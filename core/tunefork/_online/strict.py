"""Guesses for a function whose user has said what is right, by `reference=` or `check="bits"`. None is unchecked."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import attrs

from .._errors import UsageError
from .._model.result import Trial, TuningError
from .._run.history.confirming import passed
from .._run.plan import Plan
from .call import Choice

# The first guess is mostly right, and is checked alone. The others are checked so many at a time.
BATCH = 8


def first_checked(plan: Plan, guesses: Iterator[Choice]) -> Choice:
    """The first guess that is right for the call. Raises `TuningError` if none is.

    One that other data has refuted comes last.
    """
    confirmer, trials, result = plan.confirmer, list[Trial](), None
    last_resorts: list[Choice] = []
    batch = list(islice(guesses, 1))
    while batch:
        if confirmer.known(batch[0].config):
            return batch[0]
        result = confirmer.check([guess.config for guess in batch])
        trials += result.trials
        right = passed(result)
        for guess in (guess for guess in batch if guess.config in right):
            if guess.config not in confirmer.refuted:
                return attrs.evolve(guess, provisional=result.idle)
            last_resorts.append(guess)
        batch = list(islice(guesses, BATCH))
    if last_resorts:
        return last_resorts[0]
    assert result is not None
    raise TuningError(attrs.evolve(result, trials=tuple(trials)))


def cannot_check(plan: Plan, where: str) -> UsageError:
    """The error for a call whose config is in doubt, `where` nothing can be run."""
    return UsageError(
        f"{plan.problem.name} has a reference, and no config has been checked against it at these sizes, which cannot "
        f"be done {where}: first call it once outside, with the same sizes"
    )
