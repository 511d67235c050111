"""A Gaussian process over a growing pool of points. It sees only numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .encoding import Floats
from .products import times

_NOISE = 0.01
_FIT_STEPS, _STEP_SIZE = 6, 0.3
_Z = np.linspace(-8, 8, 161)
_LOG_GAIN = np.log([z * math.erfc(-z / 2**0.5) / 2 + math.exp(-z * z / 2) / (2 * math.pi) ** 0.5 for z in _Z])


def matern(first: Floats, second: Floats) -> Floats:
    """The Matern 3/2 similarity of each pair of points, which are scaled already."""
    squares = (first * first).sum(1)[:, None] + (second * second).sum(1) - 2 * times(first, second.T)
    distances = np.sqrt(3 * np.maximum(squares, 0))
    return (1 + distances) * np.exp(-distances)  # type: ignore[no-any-return]


def log_expected_gain(best: float, means: NDArray[Any], spreads: NDArray[Any]) -> NDArray[Any]:
    z = (best - means) / spreads
    beyond = np.minimum(z - _Z[0], 0) * 8 + np.log(np.maximum(z / _Z[-1], 1))
    return np.log(spreads) + np.interp(z, _Z, _LOG_GAIN) + beyond  # type: ignore[no-any-return]


class Process:
    """A Gaussian process whose predictions cover a whole pool of points. Each surrogate has one.

    Each point has features, which count by their distances, and trends, which count in a straight line. Adding one
    point costs time in proportion to the pool, so most proposals need no new factorisation.
    """

    _explained: Floats
    _variances: NDArray[Any]

    def __init__(self, groups: NDArray[Any], weights: NDArray[Any], trends: int) -> None:
        self._groups = groups
        self._prior = np.log(np.append(weights, _NOISE))
        self._log_weights = self._prior.copy()
        self.features: Floats = np.zeros((0, len(groups)), dtype=np.float32)
        self._trends: Floats = np.zeros((0, trends), dtype=np.float32)
        self.condition_on([])

    def extend(self, features: Floats, trends: Floats) -> None:
        start = len(self.features)
        self.features, self._trends = np.vstack([self.features, features]), np.vstack([self._trends, trends])
        self._scaled = self.features * self._scales
        added = times(self._inverse.astype(np.float32), self._covariance(self.points, slice(start, None)))
        self._explained = np.hstack([self._explained, added])
        self._variances = np.append(self._variances, 2 + (trends * trends).sum(1) - (added * added).sum(0))

    def condition_on(self, points: list[int]) -> None:
        """Start again from these points, with the weights as they now are."""
        self.points = list(points)
        weights = np.exp(self._log_weights)
        self._scales, self._noise = np.sqrt(weights[:-1][self._groups]).astype(np.float32), weights[-1] + 1e-3
        self._scaled = self.features * self._scales
        covariance = self._covariance(self.points, slice(None))
        among = covariance[:, self.points].astype(float) + self._noise * np.eye(len(points))
        self._inverse = np.linalg.inv(np.linalg.cholesky((among + among.T) / 2))
        self._explained = times(self._inverse.astype(np.float32), covariance)
        self._variances = 2 + (self._trends * self._trends).sum(1) - (self._explained * self._explained).sum(0)

    def add(self, point: int) -> None:
        """Its value need not be known yet: the uncertainty around it shrinks either way."""
        column, scale = self._explained[:, point], math.sqrt(max(self._variances[point], 0) + self._noise)
        row = (self._covariance([point], slice(None))[0] - times(column, self._explained)) / np.float32(scale)
        self._inverse = np.pad(self._inverse, ((0, 1), (0, 1)))
        self._inverse[-1] = np.append(-column @ self._inverse[:-1, :-1], 1) / scale
        self._explained, self._variances = np.vstack([self._explained, row]), self._variances - row * row
        self.points.append(point)

    def predict(self, values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The mean and the spread at every point. `values` has NaN where a trial is pending."""
        known = ~np.isnan(values)
        whitened = self._inverse @ np.where(known, values, 0)
        if not known.all():
            # Each pending trial is taken to turn out as the known ones predict, which is what fits them best.
            free = self._inverse[:, ~known]
            whitened -= free @ np.linalg.solve(free.T @ free, free.T @ whitened)
        amplitude = (whitened @ whitened + 2) / (known.sum() + 2)
        means = times(whitened.astype(np.float32), self._explained)
        return means, np.sqrt(amplitude * np.maximum(self._variances, 1e-5))

    def fit(self, points: list[int], values: NDArray[Any]) -> None:
        """Take a few steps towards the likeliest weights. Call `condition_on` afterwards."""
        count, features, trends = len(points), self.features[points], self._trends[points].astype(float)
        squares = np.zeros((len(self._prior) - 1, count * count), dtype=np.float32)
        for group in range(len(squares)):
            part = features[:, self._groups == group]
            squares[group] = ((part * part).sum(1)[:, None] + (part * part).sum(1) - 2 * times(part, part.T)).ravel()
        linear = trends @ trends.T + 1
        for _ in range(_FIT_STEPS):
            weights = np.exp(self._log_weights)
            weighted = times(weights[:-1].astype(np.float32), squares)
            distances = np.sqrt(3 * np.maximum(weighted, 0)).reshape(count, count)
            decay = np.exp(-distances)
            inverse = np.linalg.inv((1 + distances) * decay + linear + (weights[-1] + 1e-3) * np.eye(count))
            pull = inverse @ values
            surprise = np.outer(pull, pull) * (count + 2) / (values @ pull + 2) - inverse
            slopes = np.append(times(squares, (-1.5 * surprise * decay).astype(np.float32).ravel()), np.trace(surprise))
            gradient = slopes * weights / 2 - (self._log_weights - self._prior)
            self._log_weights += _STEP_SIZE * gradient / np.sqrt(1 + gradient * gradient)

    def _covariance(self, points: list[int], others: slice) -> Floats:
        linear = times(self._trends[points], self._trends[others].T)
        return matern(self._scaled[points], self._scaled[others]) + linear + 1  # type: ignore[no-any-return]
