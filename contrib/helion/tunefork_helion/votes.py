"""Reads how a vote went. Helion holds every config to its own default, so a vote alone does not settle an answer."""

from __future__ import annotations

from collections.abc import Collection

from tunefork import Config, Result


def is_tied(result: Result) -> bool:
    """Whether its configs disagree on some output, and no vote could say which are right."""
    return result.checked in (None, "vote") and bool(result.left_out) and len(result.ranked) > 1


def is_split(result: Result) -> bool:
    """Whether a vote has called any config wrong."""
    return result.checked in (None, "vote") and any(trial.status == "wrong" for trial in result.trials)


def any_passed(result: Result, configs: Collection[Config | None]) -> bool:
    return any(trial.config in configs and trial.time_us is not None for trial in result.trials)


def any_outvoted(result: Result, configs: Collection[Config | None]) -> bool:
    return is_split(result) and any(trial.config in configs and trial.status == "wrong" for trial in result.trials)
