"""Gives torch.compile's GEMM autotuning tunefork's heuristics and store, and offers Inductor's tiles as a heuristic.

A GEMM is one matrix product in a graph, and a template is the Triton source that Inductor renders for it. The stock
configs are those that Inductor would time, and the shortlist is the few that it times instead.

Read `_switch` first, then `_advisor` and `_shortlist`. `_internals` has every use of torch's private names, and
`_ahead` compiles ahead of the coordinate descent. `_adapter` and `_heuristic` are the two plugins.
"""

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
