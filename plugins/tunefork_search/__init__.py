"""The search strategies, one to a file. A strategy decides which config is tried next, and when to stop.

Heuristics advise it: a suggested config is worth trying early, and a deferred one only when nothing else is left.

Read `random` first, which is the shortest, then `auto`, which is the default and picks `exhaustive` or `model`.
"""

from tunefork import Strategy, hookimpl

from .auto import Auto
from .evolution import Evolution
from .exhaustive import Exhaustive
from .local import Local
from .model.strategy import Model
from .random import Random


@hookimpl
def tunefork_strategies() -> dict[str, type[Strategy]]:
    return {
        "auto": Auto,
        "evolution": Evolution,
        "model": Model,
        "exhaustive": Exhaustive,
        "local": Local,
        "random": Random,
    }
