"""The default strategy, which picks another by the size of the space."""

from collections.abc import Iterator
from itertools import chain, islice

import attrs

from tunefork import Config, Search, Strategy

from .exhaustive import Exhaustive
from .model.strategy import Model

# Counting the configs of a larger product could take long, whatever its constraints leave.
_MAX_COUNTED = 20_000
# So few are tried in the order given, whatever the budget.
_TINY = 32


@attrs.frozen
class Auto(Strategy):
    """Exhaustive on up to 32 configs, or up to 128 if the trial budget covers them. Otherwise model."""

    short: int = attrs.field(
        default=128, validator=attrs.validators.ge(0), metadata={"help": "the most configs of a short space"}
    )

    def propose(self, search: Search) -> Iterator[Config | None]:
        space = search.space
        countable = space.size <= max(_MAX_COUNTED, self.short)
        limit = min(self.short, max(_TINY, search.max_trials or self.short))
        if search.default is not None and search.limited and search.max_trials is None:
            limit = min(limit, _TINY)  # The time may run out, and the configs near the default must come first.
        short = countable and next(islice(space, limit, None), None) is None
        if not short:
            return Model().propose(search)
        # If the time runs out, the likeliest config must have been tried.
        may_be_cut = search.limited and search.max_trials is None and next(islice(space, _TINY, None), None) is not None
        first = search.predicted() if may_be_cut else None
        return chain([] if first is None else [first], Exhaustive().propose(search))
