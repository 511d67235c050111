"""The strategy `exhaustive`, which tries the whole space."""

from collections.abc import Iterator
from itertools import chain, islice

import attrs

from tunefork import Config, Search, Strategy

# Suggestions may be endless, and the space must still get its turn.
_MAX_SUGGESTED = 1000


@attrs.frozen
class Exhaustive(Strategy):
    """Every config: the suggested ones first, and the deferred ones last."""

    def propose(self, search: Search) -> Iterator[Config]:
        return search.deferred_last(chain(islice(search.suggestions, _MAX_SUGGESTED), search.space))
