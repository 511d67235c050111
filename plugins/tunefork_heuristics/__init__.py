"""Heuristics that hold for any vendor's device."""

from tunefork import Heuristic, hookimpl

from .resources import Resources
from .rows import Rows
from .tiled import Tiled


@hookimpl
def tunefork_heuristics() -> dict[str, type[Heuristic]]:
    return {"resources": Resources, "rows": Rows, "tiled": Tiled}
