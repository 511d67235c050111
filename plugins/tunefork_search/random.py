"""The strategy `random`, which is also the simplest example of a strategy."""

from collections.abc import Iterator
from itertools import chain, islice

import attrs

from tunefork import Config, Search, Strategy


@attrs.frozen
class Random(Strategy):
    """A few suggested configs, then the space in random order."""

    suggested: int = attrs.field(
        default=8, validator=attrs.validators.ge(0), metadata={"help": "how many suggestions to try first"}
    )

    def propose(self, search: Search) -> Iterator[Config]:
        suggestions = islice(search.suggestions, self.suggested)
        return search.deferred_last(chain(suggestions, search.space.sample(search.rng)))
