"""Helion kernels. Helion generates each config's code, and tunefork searches, compiles, checks and times.

Read `configs` first: it says how a Helion config is spelt. `space` has all of a call's configs, and `heuristic` and
`strategy` the order in which they are tried. `adapter` hands a kernel to tunefork as a `program`, which `dry_run` tells
what the generated host code does, and whose `runtime` lives in workers. `takeover` answers Helion's requests for a
config with a `tuner`, and `votes` says when their outcome is in doubt. `provider` measures for Helion's own searches,
and `exporter` writes winners.

`_internals` has every use of Helion's private names. Every use of tunefork imports this package, so only `_internals`,
`dry_run` and the modules that build on them import Helion or torch at their top.
"""

from typing import TYPE_CHECKING, Any

from tunefork import Adapter, Exporter, Heuristic, Strategy, hookimpl

from .adapter import HelionAdapter
from .exporter import HelionConfigs
from .heuristic import HelionHeuristic
from .searching.strategy import CoarseToFine

if TYPE_CHECKING:
    from .provider import BenchmarkProvider, own_search
    from .takeover import Autotuner

__all__ = ["Autotuner", "BenchmarkProvider", "own_search"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module(".takeover" if name == "Autotuner" else ".provider", __name__), name)


@hookimpl
def tunefork_adapters() -> dict[str, type[Adapter]]:
    return {"helion": HelionAdapter}


@hookimpl
def tunefork_heuristics() -> dict[str, type[Heuristic]]:
    return {"helion": HelionHeuristic}


@hookimpl
def tunefork_strategies() -> dict[str, type[Strategy]]:
    return {"helion": CoarseToFine}


@hookimpl
def tunefork_exporters() -> dict[str, type[Exporter]]:
    return {"helion": HelionConfigs}
