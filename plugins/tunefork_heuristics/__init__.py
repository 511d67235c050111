"""Heuristics that hold for any vendor's device. A heuristic advises a search, and never runs anything.

It may suggest configs to try early, defer those that are unlikely to work, and estimate a time, of which only the order
counts.

Read `rows` first, which is the shortest. It and `tiled` take their estimates from `models`, which describes kernels on
the GPU of `machine`, and `favourites` finds the configs that those rate best. `resources` learns from trials instead.
"""

from tunefork import Heuristic, hookimpl

from .resources import Resources
from .rows import Rows
from .tiled import Tiled


@hookimpl
def tunefork_heuristics() -> dict[str, type[Heuristic]]:
    return {"resources": Resources, "rows": Rows, "tiled": Tiled}
