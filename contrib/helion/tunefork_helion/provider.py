"""Measures for Helion's own searches: each batch of configs is one run of tunefork's."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

import tunefork
from tunefork import Config, Result, Trial, TuningError, UsageError, kit

from . import _internals
from .tuner import judging
from .votes import is_tied

_STATUSES = {"timeout": "timeout", "wrong": "accuracy_error", "unstable": "accuracy_error", "rejected": "filtered"}
# Helion has Triton keep only binaries, but tolerances are read from the code before them. The second means nothing
# here, and would cost a new fork server.
_NOT_FOR_TUNING = ("TRITON_STORE_BINARY_ONLY", "TRITON_LOCAL_BUILD")
_SETTINGS = ("reference", "check", "outputs", "provider", "timer", "timeout", "handlers")


@attrs.frozen(slots=False, eq=False)
class _Function:
    """A config's host function, whose code is generated again only if Helion calls it, as it does for finalists."""

    binding: _internals.Binding
    config: Config

    def __call__(self, *args: Any) -> Any:
        return self._compiled(*args)

    @functools.cached_property
    def _compiled(self) -> Callable[..., Any]:
        return self.binding.compile(self.config)


class BenchmarkProvider(_internals.BenchmarkProvider):  # type: ignore[misc]
    """A `benchmark_provider_cls` for Helion's searches. Helion makes one for each search.

    `tuning` has settings of `tunefork.tune` that say how to check and time.
    """

    def __init__(
        self,
        kernel: Any,
        settings: Any,
        config_spec: Any,
        args: Sequence[Any],
        log: Any,
        autotune_metrics: Any,
        tuning: Mapping[str, Any] | None = None,
    ) -> None:
        self._kernel, self._binding, self._args = kernel.kernel, _internals.Binding(kernel), tuple(args)
        self._log, self._metrics = log, autotune_metrics
        self._tuning = {"timeout": settings.autotune_compile_timeout, **judging(settings), **(tuning or {})}
        self._is_vote = "reference" not in self._tuning and self._tuning.get("check") is not False
        plain = self._binding.plain()
        self._anchor = plain if self._is_vote and self._binding.objection(plain) is None else None
        """It joins every vote, as a batch may be all wrong in one way. Under a filter, it may be the first winner."""
        # Helion runs its finalists in this process, and copies only these arguments first.
        self.mutated_arg_indices = [index for index, each in enumerate(args) if list(kit.find_arrays([each]))]

    def setup(self) -> None:
        """Each batch opens a bench, and the worker waits for the next by itself."""

    def cleanup(self) -> None:
        """An idle worker ends by itself."""

    def benchmark(self, configs: list[Any], *, desc: str = "", raise_if_no_viable_config: bool = True) -> list[Any]:
        ours = list(map(_internals.from_helion, configs))
        trials = {} if self.budget_exceeded_fn() and self._metrics.num_configs_tested else self._measure(ours)
        results = [self._result(theirs, own, trials.get(own)) for theirs, own in zip(configs, ours, strict=True)]
        _internals.count(self._metrics, results if trials else ())
        return results

    def benchmark_isolated(self, fns: list[Callable[..., Any]], **_: Any) -> list[Any] | None:
        if not all(isinstance(each, _Function) for each in fns):
            return None
        configs = [each.config for each in fns if isinstance(each, _Function)]
        trials, failure = self._measure(configs), _internals.IsolatedBenchmarkFailure("error")
        return [failure if math.isinf(time_ms := _time_ms(trials.get(config))) else time_ms for config in configs]

    def _measure(self, configs: Sequence[Config]) -> dict[Config, Trial]:
        if not configs:
            return {}
        result = self._run([*filter(None, [self._anchor]), *configs])
        trials = {trial.config: trial for trial in result.trials}
        if self._is_vote and (doubt := _doubt(result, self._anchor, trials)):
            self._log.warning(f"tunefork rules out a batch of {len(configs)} configs: {doubt}")
            return {config: Trial(config, "wrong", error=doubt) for config in configs}
        if self._is_vote and self._anchor is None and result.ranked:
            self._anchor = result.best.config
        return trials

    def _run(self, configs: Sequence[Config]) -> Result:
        with _without_variables(_NOT_FOR_TUNING):
            try:
                return tunefork.tune(
                    self._kernel,
                    self._args,
                    space=configs,
                    strategy="exhaustive",
                    heuristics=[],
                    store=False,
                    **self._tuning,
                )
            except TuningError as error:
                return error.result

    def _result(self, theirs: Any, config: Config, trial: Trial | None) -> Any:
        time_ms = _time_ms(trial)
        if trial is None:
            status = "filtered"
        elif math.isinf(time_ms):
            status = _STATUSES.get(trial.status, "error")
            self._log.debug(f"{theirs!r}: {trial.status}: {trial.error}")
        else:
            status = "ok"
        compile_s = trial.compile_s if trial else None
        return _internals.BenchmarkResult(theirs, _Function(self._binding, config), time_ms, status, compile_s)


def own_search(**tuning: Any) -> Callable[..., Any]:
    """An `autotuner_fn` that keeps Helion's search, effort and cache, and has tunefork compile, check and time."""
    if unknown := [name for name in tuning if name not in _SETTINGS]:
        raise UsageError(f"own_search has no setting {unknown[0]!r}: its settings are {', '.join(_SETTINGS)}")

    def autotuner_fn(bound: Any, args: Sequence[Any], **options: Any) -> Any:
        return _internals.helions_autotuner(bound, args, options, functools.partial(BenchmarkProvider, tuning=tuning))

    return autotuner_fn


@contextlib.contextmanager
def _without_variables(names: Sequence[str]) -> Iterator[None]:
    """Other threads may be using the rest of the environment, so only these are touched."""
    removed = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(removed)


def _doubt(result: Result, anchor: Config | None, trials: Mapping[Config, Trial]) -> str | None:
    if anchor is not None and math.isinf(_time_ms(trial := trials.get(anchor))):
        return f"the config that they are held to did not pass: {trial.error if trial else 'it did not run'}"
    return f"they disagree on {', '.join(result.left_out)}" if is_tied(result) else None


def _time_ms(trial: Trial | None) -> float:
    return math.inf if trial is None or trial.time_us is None else trial.time_us / 1000
