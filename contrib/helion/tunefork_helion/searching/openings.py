"""The configs that follow Helion's seeds, before a model has enough trials to go by. They may need repairs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from tunefork import Config

from ..configs import field_of
from ..space import HelionSpace
from .views import CoarseView

_TILE_FIELDS = ("block_sizes", "reduction_loops", "num_warps")
_USUAL_SIDES, _USUAL_STAGES, _MAX_USUAL = (128, 64), 3, 8


def usual_tiles(space: HelionSpace) -> Iterator[Config]:
    """For matrix products, the default with the tiles that kernels in Triton mostly have. Seeds may all lie far off."""
    names = space.binding.product_sides
    choices = [[side for side in _USUAL_SIDES if side in space.tunables[name]] for name in names]
    free = {name: sides for name, sides in zip(names, choices, strict=True) if sides}
    for sides in itertools.islice(itertools.product(*free.values()), _MAX_USUAL) if free else ():
        options = {"num_warps": 8 if math.prod(sides) > 64 * 64 else 4, "num_stages": _USUAL_STAGES}
        yield Config({**space.default, **dict(zip(free, sides, strict=True)), **options})


def first_moves(space: HelionSpace, starts: Sequence[Config], base: Config | None) -> Iterator[Config]:
    """Changes to the likeliest config, if there is one, that tell a model what the starts do not.

    Each list moves in unison. Then each side of a tile that is the same in all starts takes a step, as do the warps.
    """
    yield from CoarseView(space, base or space.plain).moves_in_unison()
    if base is not None:
        alike = [name for name in base if field_of(name) in _TILE_FIELDS and len({each[name] for each in starts}) == 1]
        yield from (near for near in space.neighbours(base) if any(near[name] != base[name] for name in alike))
