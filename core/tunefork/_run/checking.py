"""A run that only checks: given configs are judged on one call, with no strategy, no timing and no store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from .._model.config import Config
from .._model.contracts import Feed, Provider
from .._model.problem import Purpose
from .._model.result import Findings, Result, Trial
from .heuristics import Advice
from .loop import with_findings


class _ListFeed(Feed):
    """A feed of configs that are all known in advance."""

    def __init__(self, configs: Sequence[Config], advice: Advice) -> None:
        self._configs, self._advice = iter(configs), advice

    def take(self) -> Config | None:
        return next(self._configs, None)

    def derived(self, config: Config) -> Mapping[str, Any]:
        return self._advice.derive(config)


def run_checks(run: Result, advice: Advice, provider: Provider, configs: Sequence[Config], purpose: Purpose) -> Result:
    """The result that has a trial for each config, in their order. Its times mean nothing."""
    problem = attrs.evolve(advice.problem, purpose=purpose, timer=None, objective=None, peer=None)
    reasons = {config: advice.reject(config) for config in configs}
    trials = {config: Trial(config, "rejected", error=reason) for config, reason in reasons.items() if reason}
    findings = Findings()
    stream = provider.run(problem, _ListFeed([config for config in reasons if config not in trials], advice))
    try:
        for item in stream:
            if isinstance(item, Findings):
                findings = item
            else:
                trials[item.config] = item
    finally:
        if hasattr(stream, "close"):
            stream.close()
    in_order = tuple(trials[config] for config in reasons if config in trials)
    return with_findings(attrs.evolve(run, trials=in_order, objective=None), problem, findings)
