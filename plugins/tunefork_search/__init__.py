"""Search strategies."""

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
