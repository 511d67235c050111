"""Gives tunefork's trials the form of Triton's `configs_timings`."""

from __future__ import annotations

import math
import statistics
from typing import Any

from tunefork.kit import Call, Choice

from .. import configs
from .tuner import KernelTuner

# A time that loses to every measured one.
_LAST_MS = 1e12


def timings_of(tuner: KernelTuner, call: Call, choice: Choice) -> dict[Any, list[float]]:
    """Each config's times as Triton has them: the median and the 20th and 80th percentiles, in ms.

    The winner's is the least.
    """
    winner = tuner.to_triton(call, choice.config)
    if choice.result is None:
        return {winner: [0.0] * 3}
    least = min(trial.time_us or math.inf for trial in choice.result.trials if trial.config == choice.config)
    given = {config: config.origin for config in call.space if config.origin} if call.space.explicit else {}
    timings = {}
    for trial in choice.result.trials:
        time_us = trial.time_us or math.inf
        time_us = time_us if trial.config == choice.config else max(time_us, least * (1 + 1e-9))
        spread = statistics.quantiles(trial.samples_us, n=5)[::3] if len(trial.samples_us) > 1 else [time_us] * 2
        config = given.get(trial.config) or configs.to_triton(trial.config, call.kwargs, winner.pre_hook)
        timings[config] = [each / 1000 for each in (time_us, *spread)]
    return timings


def timings_for_subclass(tuner: KernelTuner, call: Call, choice: Choice) -> dict[Any, list[float]]:
    """Times for all of a call's configs, by which a subclass that compares them itself picks tunefork's winner.

    The subclass may rule out the winner, and all that agree with it. So a config that only lost the vote or was never
    tried comes last, and is not barred.
    """
    measured, trials = timings_of(tuner, call, choice), choice.result.trials if choice.result else ()
    is_vote = choice.result is not None and choice.result.checked == "vote"
    barred = {each.config for each in trials if each.status != "ok" and not (each.status == "wrong" and is_vote)}
    timings = {}
    for config in call.space:
        own = tuner.to_triton(call, config)
        times = measured.get(own, [math.inf])
        timings[own] = times if times[0] < math.inf else [math.inf if config in barred else _LAST_MS] * 3
    return timings
