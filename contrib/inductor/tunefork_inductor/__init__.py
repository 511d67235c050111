"""torch.compile's GEMM autotuning with tunefork's heuristics and store, and Inductor's tiles as a heuristic."""

from tunefork import Adapter, Heuristic, hookimpl

from ._adapter import InductorAdapter
from ._heuristic import InductorTiles
from ._switch import disable, enable

__all__ = ["disable", "enable"]


@hookimpl
def tunefork_heuristics() -> dict[str, type[Heuristic]]:
    return {"inductor": InductorTiles}


@hookimpl
def tunefork_adapters() -> dict[str, type[Adapter]]:
    return {"inductor": InductorAdapter}
