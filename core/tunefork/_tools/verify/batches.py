"""Decides which configs run together at a call, and which run beside them as witnesses."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import attrs

from ..._errors import UsageError
from ..._model.config import Config
from ..._model.space import Space
from .calls import CaseCall
from .configs import named_configs, pick_configs

MAX_BATCH = 32
WITNESSES = 8
# A GPU's configs compile side by side, so a small batch saves little there.
_MIN_BATCH_ON_CPU, _MIN_BATCH = 4, 16
# However small the arguments, a config is expected to take this share of its time in the last batch.
_FIXED_SHARE = 0.25
_VOTERS = 16


@attrs.define(eq=False, kw_only=True)
class Picker:
    """Says which configs one run checks at each call, and which may be their witnesses."""

    wanted: Mapping[str, Any] | None
    witnesses: Sequence[Mapping[str, Any]]
    limit: int
    seed: int
    sampled: bool = attrs.field(default=False, init=False)
    """Whether some call had more configs than were picked."""
    _last: tuple[Space, list[Config], bool] | None = attrs.field(default=None, init=False)

    def refuse_unknown_names(self, call: CaseCall) -> None:
        known = dict.fromkeys([*call.space.tunables, *call.plan.problem.space.tunables, *(call.default or ())])
        for choice in (self.wanted or {}, *self.witnesses):
            if unknown := [name for name in choice if name not in known]:
                raise UsageError(f"there is no tunable {unknown[0]!r}: choose from {', '.join(known)}")

    def configs_at(self, call: CaseCall) -> list[Config]:
        if self.wanted:
            configs = _named(call, self.wanted, self.limit + 1)
            self.sampled |= len(configs) > self.limit
            return configs[: self.limit]
        configs, sampled = self._sample(call)
        self.sampled |= sampled
        return configs

    def witnesses_for(self, batch: Sequence[Config], call: CaseCall, failed: Container[Config]) -> list[Config]:
        if self.witnesses:
            return [config for choice in self.witnesses for config in _named(call, choice, 1)]
        others = [config for config in self._sample(call)[0] if config not in failed and config not in batch]
        if self.wanted:  # Configs that share the named values may share a fault, so they must be outnumbered.
            return others[: max(WITNESSES, len(batch) + 1)]
        return others[: max(0, WITNESSES - len(batch)) if call.votes else WITNESSES]

    def _sample(self, call: CaseCall) -> tuple[list[Config], bool]:
        if self._last is None or self._last[0] is not call.space:
            self._last = (call.space, *pick_configs(call.space, self.limit, self.seed))
        _, configs, sampled = self._last
        # The space's own object is kept where it has one, as that may carry a hook.
        first = [] if call.default is None else [next((each for each in configs if each == call.default), call.default)]
        return list(dict.fromkeys([*first, *configs])), sampled


def _named(call: CaseCall, choice: Mapping[str, Any], limit: int) -> list[Config]:
    found = named_configs(call.space, choice, limit)
    return found if found or call.default is None else named_configs(Space.of([call.default]), choice, 1)


class Pace:
    """Sizes the batches of one run. A batch cannot be cut short, so each should take about `slice_s`."""

    def __init__(self, slice_s: float) -> None:
        self._slice_s = slice_s
        self._last: tuple[float, int] | None = None
        """The last batch's seconds for each config, and the elements of its arguments."""

    def batch_size(self, call: CaseCall, left: int) -> int:
        if call.votes:  # Who votes together must not depend on the clock, or a split could not be repeated.
            return left // max(1, left // _VOTERS)
        least = _MIN_BATCH_ON_CPU if call.plan.problem.device.kind == "cpu" else _MIN_BATCH
        if self._last is None:
            return min(left, least)
        each_s, elements = self._last
        expected_s = each_s * max(_FIXED_SHARE, call.elements / max(1, elements))
        return min(left, MAX_BATCH, max(least, int(self._slice_s / max(expected_s, 1e-6))))

    def note(self, call: CaseCall, configs: int, taken_s: float) -> None:
        self._last = (taken_s / configs, call.elements)
