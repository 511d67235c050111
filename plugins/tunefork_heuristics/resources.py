"""The heuristic `resources`, which learns from compiles what later configs will need."""

import math
import operator
import statistics
from typing import Any

import attrs

from tunefork import Config, Device, Heuristic, Problem, Trial

from .machine import MAX_REGISTERS

_FIRST_COMPILES = 8
_SLOW_S, _TIMES_MEDIAN = 3.0, 6.0
_MAX_KEPT = 200


@attrs.define(eq=False)
class _Law:
    """A figure as a product of powers of the tunables, fitted to what has been seen."""

    rows: dict[Config, tuple[list[float], float]] = attrs.Factory(dict)
    _fit: Any = None

    def learn(self, config: Config, point: list[float], value: float) -> None:
        if len(self.rows) < _MAX_KEPT and config not in self.rows:
            self.rows[config], self._fit = (point, math.log(value)), None

    def exceeds(self, point: list[float], limit: float) -> bool:
        """Whether the prediction is over the limit by two standard errors."""
        if len(self.rows) < max(_FIRST_COMPILES, len(point) + 2):
            return False
        import numpy as np

        if self._fit is None:
            points, values = (np.array(column) for column in zip(*self.rows.values(), strict=True))
            centre = points.mean(0)
            inverse = np.linalg.inv((points - centre).T @ (points - centre) + 0.1 * np.eye(len(point)))
            powers = inverse @ (points - centre).T @ values
            errors = values - values.mean() - (points - centre) @ powers
            self._fit = (
                centre,
                inverse,
                powers.tolist(),
                float(values.mean() - centre @ powers),
                math.sqrt(errors @ errors / (len(values) - len(point) - 1)),
            )
        centre, inverse, powers, level, error = self._fit
        excess = level + sum(map(operator.mul, point, powers)) - math.log(limit)
        if excess <= 2 * error:
            return False
        offset = np.array(point) - centre
        return bool(excess > 2 * error * math.sqrt(1 + offset @ inverse @ offset))


@attrs.define(eq=False)
class Resources(Heuristic):
    """For any compiled kernel: learns shared memory, registers and compile time, and defers what would not do.

    It needs no parameter names. It defers configs that would not fit, would spill far more than the leader does, or
    would be cut for compiling slowly.
    """

    _shared: _Law = attrs.field(factory=_Law, init=False)
    _registers: _Law = attrs.field(factory=_Law, init=False)
    _compile: _Law = attrs.field(factory=_Law, init=False)
    _fits_bytes: float = attrs.field(default=0.0, init=False)
    _fails_bytes: float = attrs.field(default=math.inf, init=False)
    _leader: tuple[float, float] = attrs.field(default=(math.inf, math.inf), init=False)
    _slow_s: float = attrs.field(default=math.inf, init=False)

    def priority(self, device: Device) -> int | None:
        return None if device.kind == "cpu" else 0

    def observe(self, problem: Problem, trial: Trial) -> None:
        point, metrics = _point(problem, trial.config), trial.metrics
        if (shared := metrics.get("shared", 0)) > 0:
            self._shared.learn(trial.config, point, shared)
            if trial.time_us is not None:
                self._fits_bytes = max(self._fits_bytes, shared)
            elif trial.status == "launch_error" and shared > self._fits_bytes:
                self._fails_bytes = min(self._fails_bytes, shared)
        # What did not fit in registers was spilled, so the sum is what the kernel wanted.
        if (wanted := metrics.get("regs", 0) + metrics.get("spills", 0)) > 0:
            self._registers.learn(trial.config, point, wanted)
            self._leader = min(self._leader, (trial.time_us or math.inf, wanted))
        if trial.compile_s:
            self._compile.learn(trial.config, point, trial.compile_s)
            typical_s = math.exp(statistics.median(value for _, value in self._compile.rows.values()))
            self._slow_s = max(_SLOW_S, _TIMES_MEDIAN * typical_s)

    def defer(self, problem: Problem, config: Config) -> bool:
        point = _point(problem, config)
        return (
            self._shared.exceeds(point, problem.device.shared_bytes or max(self._fits_bytes, self._fails_bytes))
            or self._registers.exceeds(point, max(MAX_REGISTERS, 1.5 * self._leader[1]))
            or self._compile.exceeds(point, self._slow_s)
        )


def _point(problem: Problem, config: Config) -> list[float]:
    values = (config.get(name) for name, values in problem.space.tunables.items() if len(values) > 1)
    return [_coordinate(value) for value in values]


def _coordinate(value: object) -> float:
    """The logarithm of a positive number. A switch that is on counts as 1, and anything else as 0."""
    if value is True:
        return 1.0
    if isinstance(value, int | float) and 0 < value < 1e300:
        return math.log(value)
    return 0.0
