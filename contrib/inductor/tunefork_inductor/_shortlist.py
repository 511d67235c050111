"""Which few of a template's configs are worth compiling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

from tunefork import Config, Search

from ._gemm import TILE, Gemm

_SUGGESTIONS = 32
# In doublings of a size. Beyond it, the estimate says more than a neighbour does.
_NEARBY = 3.0


def shortlist(gemm: Gemm, search: Search, count: int) -> list[Config]:
    """The neighbours' winners, and then the best by estimate. Inductor's own order decides where nothing else does."""
    nearby = [related for related in search.related() if related.distance <= _NEARBY]
    winners = list(dict.fromkeys(min(each.costs, key=each.costs.__getitem__) for each in nearby))
    failed = {config for each in nearby for config, cost in each.costs.items() if cost == math.inf} - set(winners)
    pool = dict.fromkeys([*islice(search.suggestions, _SUGGESTIONS), *gemm.stock])
    ranked = sorted(pool, key=lambda config: search.estimate(config) or math.inf)
    doubtful = [config for config in ranked if config in failed or search.deferred(config)]
    likely = [config for config in ranked if config not in doubtful]
    # One place stays for the estimate, or the first shapes' winners would spread unchallenged.
    inherited = list(islice(filter(gemm.allows, winners), max(1, count - 1)))
    order = dict.fromkeys([*inherited, *_new_tiles_first(gemm, likely, inherited), *doubtful])
    return list(islice(filter(gemm.allows, order), count))


def _new_tiles_first(gemm: Gemm, ranked: list[Config], taken: list[Config]) -> Iterator[Config]:
    """An estimate errs alike on configs that share a tile, so a second tile is a better bet than a variant."""
    seen, variants = set(map(_tile, taken)), []
    for config in filter(gemm.allows, ranked):
        if _tile(config) in seen:
            variants.append(config)
        else:
            seen.add(_tile(config))
            yield config
    yield from variants


def _tile(config: Config) -> tuple[int, int]:
    return config["BLOCK_M"], config["BLOCK_N"]


def leanest(gemm: Gemm) -> Config:
    """The config of Inductor's that is likeliest to fit any device."""
    return min(gemm.stock, key=lambda config: math.prod(config[name] for name in (*TILE, "num_stages")))
