from collections.abc import Iterator
from itertools import islice

import attrs

from tunefork import Config, Search, Strategy

from .exhaustive import Exhaustive
from .local import Local

# Counting the configs of a larger product could take long, whatever its constraints leave.
_MAX_COUNTED = 20_000


@attrs.frozen
class Auto(Strategy):
    """Exhaustive on an explicit list or a short space, local otherwise."""

    short: int = attrs.field(
        default=128, validator=attrs.validators.ge(0), metadata={"help": "the most configs of a short space"}
    )

    def propose(self, search: Search) -> Iterator[Config | None]:
        space = search.space
        countable = space.size <= max(_MAX_COUNTED, self.short)
        short = countable and next(islice(space, self.short, None), None) is None
        # A long list is finished if there is time, as its author chose each config. On a budget it is searched.
        return (Exhaustive() if short or (space.explicit and not search.limited) else Local()).propose(search)
