"""The strategy: what is asked of the sampler, when, and when to stop."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any

import attrs

from tunefork import Config, Search, Strategy

# A smaller gain is within the noise.
_PROGRESS = 0.01
# While no config has worked there is no result to settle for, so the patience is this many times longer.
_HOPE = 10
# Repeats and rejected configs use up no trial budget, yet each makes the sampler slower. So many in a row end a search.
_MAX_IN_VAIN = 500
_ASKS_BEFORE_WAITING = 20


@attrs.frozen
class Optuna(Strategy):
    """Tries the heuristics' suggestions, then what an Optuna sampler asks for."""

    sampler: Any = attrs.field(
        default="tpe",
        metadata={"help": "tpe, cmaes, gp, nsgaii, qmc, random, another class of optuna.samplers, or module:Class"},
    )
    arguments: str = attrs.field(
        default="", metadata={"help": "for the sampler's class, as key=value with spaces between"}
    )
    suggested: int = attrs.field(
        default=8, validator=attrs.validators.ge(0), metadata={"help": "how many suggestions to try first"}
    )
    patience: int = attrs.field(
        default=40,
        validator=attrs.validators.ge(1),
        metadata={"help": "with no budget, the trials without a gain of 1% after which it stops"},
    )

    def __attrs_post_init__(self) -> None:
        # A mistake must show before anything is measured. Listing the plugins must not import Optuna.
        if self.sampler != "tpe" or self.arguments:
            from .samplers import make_sampler

            make_sampler(self.sampler, self.arguments, seed=0)

    def propose(self, search: Search) -> Iterator[Config | None]:
        from .samplers import make_sampler
        from .study import Study

        study = Study(search, make_sampler(self.sampler, self.arguments, seed=search.rng.getrandbits(31)))
        suggestions = islice(search.suggestions, 0 if study.confined else self.suggested)
        in_vain = 0
        while True:
            study.catch_up()
            config = None
            if len(search.pending) < search.width and in_vain < _MAX_IN_VAIN and not self._stale(search):
                config = next((each for each in suggestions if not search.tried(each)), None)
                if config is not None:
                    study.announce(config)
                elif not study.exhausted and (config := study.ask()) is None:
                    in_vain += 1
                    # A grid that has run out says so only once its last trials are in.
                    if in_vain < _ASKS_BEFORE_WAITING or not search.pending:
                        continue
            if config is None and not search.pending:
                return
            yield config
            if config is not None:
                rejected = config in search.trials and search.trials[config].status == "rejected"
                in_vain = in_vain + 1 if rejected else 0

    def _stale(self, search: Search) -> bool:
        """Worked out afresh each time, since a revision may undo a gain."""
        if search.limited:
            return False
        best, since_gain = None, 0
        for trial in search.trials.values():
            if (cost := search.cost(trial)) is not None and (best is None or cost < best - _PROGRESS * abs(best)):
                best, since_gain = cost, 0
            elif trial.status != "rejected":
                since_gain += 1
        # Trials that were under way at the last gain could not profit from it.
        patience = self.patience * (_HOPE if best is None else 1) + search.width - 1
        return since_gain + len(search.pending) >= patience
