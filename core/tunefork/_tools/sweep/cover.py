"""Picks the few configs that serve many shapes best. It works on plain floats."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

_MAX_COMBINATIONS = 20_000
# The slowdown that stands for a shape that no config of a set can run.
_UNSERVED = 1e9


def best_cover(slowdowns: Mapping[K, Sequence[float]], count: int, weights: Sequence[float] | None = None) -> list[K]:
    """Up to `count` keys with the least mean slowdown, each shape taking its best. Infinity means that one fails.

    `weights` are the shapes' shares of that mean. To serve a shape at all comes first, whatever its weight.
    """

    def loss(keys: Sequence[K]) -> float:
        columns = zip(*(slowdowns[key] for key in keys), strict=True)
        shares = itertools.repeat(1.0) if weights is None else weights
        pairs = zip(map(min, columns), shares, strict=False)
        return sum(_UNSERVED if least == math.inf else least * share for least, share in pairs)

    count = min(count, len(slowdowns))
    if math.comb(len(slowdowns), count) <= _MAX_COMBINATIONS:
        chosen = list(min(itertools.combinations(slowdowns, count), key=loss))
    else:
        chosen = []
        while len(chosen) < count:
            chosen.append(min((key for key in slowdowns if key not in chosen), key=lambda key: loss([*chosen, key])))
        # An early pick that suited all shapes fairly may suit none best once the others are there.
        while True:
            swaps = ([*chosen[:at], key, *chosen[at + 1 :]] for at in range(count) for key in slowdowns)
            better = min(swaps, key=loss)
            if loss(better) >= loss(chosen):
                break
            chosen = better
    for key in reversed(chosen.copy()):
        rest = [each for each in chosen if each != key]
        if rest and loss(rest) <= loss(chosen):
            chosen = rest
    return list(dict.fromkeys(chosen))
