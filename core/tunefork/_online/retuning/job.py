"""The job that follows up a suspicion in the background, while the old winner serves."""

from __future__ import annotations

import attrs

from ..._errors import describe, log
from ..._model.config import Config, as_config
from ..._model.result import Result
from ..._model.space import Space
from ..._run.plan import Plan
from ..._system.slices import Withdrawn
from .. import background
from ..call import Call, Choice
from ..monitoring.evidence import Side, confirms
from ..monitoring.monitor import Monitor
from .records import Kept

RETIMING = {"store": False, "retune": True, "check": False, "handlers": ()}
"""The settings for timing a winner once more."""


class Unfounded(Exception):
    """By itself, the winner takes about the time that it won with."""


def alone(call: Call, config: Config) -> Call:
    """The call with only this config, as the user gave it, since that may have a hook."""
    listed = [*(call.space if call.space.explicit else ()), *map(as_config, filter(None, [call.default]))]
    given = next((each for each in listed if each == config), config)
    return attrs.evolve(call, space=Space.of([given]), default=None)


def retime(plan: Plan, won: Result, suspicion: Side) -> float:
    """The time of the winner, the one config of `plan`. Raises `Unfounded` unless that bears the samples out."""
    result = plan.carry_out()
    assert won.best.time_us is not None
    if result.idle or not confirms(result.best, won.best.time_us, suspicion):
        raise Unfounded
    message = "%s takes %.1f us on a real call, and won with %.1f us: it is tuned again"
    log.info(message, won.name, result.best.time_us, won.best.time_us)
    return result.best.time_us or 0.0


class Retuning(background.Search):
    """The job for one suspicion. It tells its monitor the outcome. No error reaches `wait`.

    Without a new winner the old one stays, unless it has proved wrong. Then its key's next call asks again.
    """

    def __init__(self, plan: Plan, monitor: Monitor, later: background.Later) -> None:
        super().__init__(plan, Choice(monitor.won.best.config, "stored"), later)
        self._monitor = monitor

    def _run(self) -> None:
        monitor = self._monitor
        try:
            with self._torch_state():
                call = self._later.restore()
                self.check()
                self._hand_over(call, self._later.settle(call))
        except Unfounded:
            monitor.dismiss()
        except Withdrawn:
            monitor.warn("it reads variables that the program changes")
            monitor.close()
        except Exception as error:
            monitor.warn(error if isinstance(error, Kept) else describe(error))
            monitor.close()

    def _hand_over(self, call: Call, choice: Choice) -> None:
        assert call.on_winner is not None
        monitor, put_in_place = self._monitor, call.on_winner(call, choice)
        # Calls of a settled winner are not counted, so there is no telling when none is left to be recomputed.
        # A recomputation with another config does less harm than one more step with a wrong one.
        if choice.refutes or not monitor.is_recomputed:
            put_in_place()
        if monitor.is_recomputed or choice.result is None or choice.won_at is None:
            monitor.close()
        else:
            monitor.rebase(choice.result, choice.won_at)
