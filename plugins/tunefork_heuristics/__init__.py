"""Heuristics that hold for any vendor's device."""

from tunefork import Heuristic, hookimpl

from .tiled import Tiled


@hookimpl
def tunefork_heuristics() -> dict[str, type[Heuristic]]:
    return {"tiled": Tiled}
