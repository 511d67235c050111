"""A provider and a bench that pass everything on to another, so that a plugin overrides only what it adds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import attrs

from tunefork._model.config import Config
from tunefork._model.contracts import Feed
from tunefork._model.device import Device
from tunefork._model.diagnosis import Diagnosis
from tunefork._model.problem import Problem
from tunefork._model.result import Findings
from tunefork._plugins.registry import lookup
from tunefork._system.stopwatch import Stopwatch

from .bench import Bench, Build
from .providers import BenchProvider


@attrs.frozen
class WrappedProvider(BenchProvider):
    """A provider that passes everything on to another. Override what is to differ, and give `inner` a default.

    `run` is its own, and measures the bench that `open` gives. So to add to a run, override `open`, and put a
    `WrappedBench` around `super().open(problem, feed)`. An installed one overrides `priority` too, or it would tie with
    the provider that it wraps.
    """

    inner: str | BenchProvider = attrs.field(metadata={"help": "the provider that measures"})

    @property
    def wrapped(self) -> BenchProvider:
        """The provider that `inner` spells."""
        return lookup(BenchProvider, self.inner)

    def find_device(self, place: str | None) -> Device | None:
        return self.wrapped.find_device(place)

    def priority(self, device: Device) -> int | None:
        return self.wrapped.priority(device)

    def place_for(self, device: Device) -> str:
        return self.wrapped.place_for(device)

    def precompiler(self, problem: Problem) -> Callable[[Mapping[str, Any]], Callable[[], bytes | None]] | None:
        return self.wrapped.precompiler(problem)

    def compile_ahead(self, problem: Problem, configs: Mapping[Config, Mapping[str, Any]]) -> Future[Any] | None:
        return self.wrapped.compile_ahead(problem, configs)

    def diagnose(self) -> Iterable[Diagnosis]:
        return self.wrapped.diagnose()

    def capturing(self, device: Device) -> bool:
        return self.wrapped.capturing(device)

    def stopwatch(self, device: Device) -> Stopwatch | None:
        return self.wrapped.stopwatch(device)

    def synchronize(self, device: Device) -> None:
        self.wrapped.synchronize(device)

    def open(self, problem: Problem, feed: Feed) -> Bench:
        return self.wrapped.open(problem, feed)

    def _is_foreign(self, device: Device) -> bool:
        if type(self).find_device is not WrappedProvider.find_device:
            return super()._is_foreign(device)
        return self.priority(device) is None and self.wrapped._is_foreign(device)


class WrappedBench(Bench):
    """A bench that passes everything on to another. Override what is to differ."""

    def __init__(self, inner: Bench) -> None:
        self.inner, self.width, self.timer = inner, inner.width, inner.timer
        self._inner_width = inner.width

    def build(self, config: Config, derived: Mapping[str, Any]) -> Build:
        build = self.inner.build(config, derived)
        if self.inner.width != self._inner_width:
            self.width = self._inner_width = self.inner.width
        return build

    def further_build(self, config: Config) -> Build | None:
        return self.inner.further_build(config)

    def effort(self, config: Config) -> float:
        return self.inner.effort(config)

    def prepares(self, configs: Sequence[Config]) -> bool:
        return self.inner.prepares(configs)

    def start(self) -> None:
        self.inner.start()

    def check(self, config: Config) -> None:
        self.inner.check(config)

    def sample(self, config: Config, count: int) -> Sequence[float]:
        return self.inner.sample(config, count)

    def sustain(self, config: Config, seconds: float) -> int:
        return self.inner.sustain(config, seconds)

    def confirm(self, config: Config, runs: int) -> None:
        self.inner.confirm(config, runs)

    def dissenters(self) -> Mapping[Config, str]:
        return self.inner.dissenters()

    def trusted(self, config: Config) -> bool:
        return self.inner.trusted(config)

    def metrics(self, config: Config) -> Mapping[str, float]:
        return self.inner.metrics(config)

    def end_search(self) -> None:
        self.inner.end_search()

    def findings(self) -> Findings:
        return self.inner.findings()

    def time_peer(self) -> float | None:
        return self.inner.time_peer()

    def close(self) -> None:
        self.inner.close()
