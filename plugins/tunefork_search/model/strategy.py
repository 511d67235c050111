"""The strategy's loop, which asks the surrogate for configs until trials stop gaining."""

from collections.abc import Iterator

import attrs

from tunefork import Config, Related, Search, Strategy

from ..untried import untried

# A smaller gain than this is within the noise, and does not count as progress.
_PROGRESS = 0.01
# After this many failures and no success, random configs do as well and cost less.
_NOTHING_TO_MODEL = 200


@attrs.frozen
class Model(Strategy):
    """Models the time of every config, and tries the one with the most to gain for its compile time."""

    patience: int = attrs.field(
        default=40,
        validator=attrs.validators.ge(1),
        metadata={"help": "with no budget, the trials without a gain of 1% after which it stops"},
    )

    def propose(self, search: Search) -> Iterator[Config | None]:
        from .surrogate import Surrogate

        surrogate = Surrogate(search)
        blind = untried(search)
        doubt = min([1.0, *(_doubt(each, self.patience) for each in surrogate.related)])
        best: tuple[float, float] | None = None
        fruitless, read = set[Config](), 0
        while True:
            for trial in search.history[read:]:
                cost, time_us = search.cost(trial), trial.time_us or 0
                if cost is not None and (
                    best is None or _gains(cost, best[0]) or (cost <= best[0] and _gains(time_us, best[1]))
                ):
                    best, fruitless = (cost, time_us), set()
                elif trial.status != "rejected":
                    fruitless.add(trial.config)
            read = len(search.history)
            # Trials that were already under way at the last gain knew nothing of it.
            patience = doubt * (self.patience + search.width - 1)
            stale = best is not None and len(fruitless) + len(search.pending) >= patience
            if len(search.pending) >= search.width or (stale and not search.limited):
                config = None
            elif best is None and len(search.trials) > _NOTHING_TO_MODEL:
                config = next(blind, None)
            else:
                config = surrogate.most_promising()
            if config is None and not search.pending:
                return
            yield config


def _doubt(related: Related, patience: int) -> float:
    """The share of its patience that a search needs after a thorough one nearby."""
    return 0.5 + related.distance / 12 if 2 * len(related.costs) >= patience else 1.0


def _gains(new: float, old: float) -> bool:
    return new < old - _PROGRESS * abs(old)
