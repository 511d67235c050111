"""The keys that one tuner has met in this process, and the warnings that follow from them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._errors import log
from .._run.plan import Plan
from .._store.keys import differences, distance, spell
from .call import Choice

# A warning names an argument once it has had this many values.
MANY_VALUES, MANY_SIZES = 8, 64


class MetKeys:
    """The choices that a tuner has made, by device and bucketed key. It lasts as long as the tuner."""

    def __init__(self) -> None:
        self._choices: dict[tuple[str, frozenset[tuple[str, Any]]], list[Choice]] = {}
        self._tuned_values: dict[str, set[Any]] = {}
        self._has_warned = False
        self._sized_values: dict[str, set[Any]] | None = {}
        """By argument, the integers that have cost a check. It is None once the user has been told."""

    def choices_for(self, plan: Plan) -> list[Choice]:
        """The choices of earlier calls in the same bucket. Append to the list to add one."""
        if plan.key is None:
            return []
        return self._choices.setdefault((plan.problem.device.name, frozenset(plan.key.items())), [])

    def explain(self, plan: Plan) -> None:
        """With no store to compare a new key with, say how it differs from the closest one that was met."""
        key = plan.key or {}

        def gap(other: Mapping[str, Any]) -> tuple[int, float]:
            return len(differences(key, other)), distance(key, other)

        met = [dict(other) for (_, other), choices in self._choices.items() if choices]
        why = "; ".join(["no store is in use", *differences(key, min(met, key=gap, default=key))])
        log.warning("no stored winner for %s (%s): %s", plan.problem.name, spell(key), why)

    def count_search(self, plan: Plan) -> None:
        """Warn, once, when some part of the key keeps setting off searches."""
        if self._has_warned:
            return
        for part, value in (plan.key or {"call": object()}).items():
            self._tuned_values.setdefault(part, set()).add(value)
        if restless := [part for part, values in self._tuned_values.items() if len(values) >= MANY_VALUES]:
            self._has_warned = True
            advice = "round them with bucket= or TUNEFORK_BUCKET=pow2"
            parts = " and ".join(restless)
            log.warning("%s has been tuned for %d values of %s: %s", plan.problem.name, MANY_VALUES, parts, advice)

    def count_check(self, plan: Plan) -> None:
        """Warn, once, when an integer such as a seed keeps setting off checks."""
        if self._sized_values is None:
            return
        for name, value in plan.problem.shape.items():
            self._sized_values.setdefault(name, set()).add(value)
            if len(self._sized_values[name]) >= MANY_SIZES:
                self._sized_values = None
                advice = "if it is no size, pass it in a tensor"
                log.warning("%s has been checked for %d values of %s: %s", plan.problem.name, MANY_SIZES, name, advice)
                return
