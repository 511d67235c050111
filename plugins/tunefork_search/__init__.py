"""Search strategies."""

from tunefork import Strategy, hookimpl

from .auto import Auto
from .exhaustive import Exhaustive
from .local import Local
from .random import Random


@hookimpl
def tunefork_strategies() -> dict[str, type[Strategy]]:
    return {"auto": Auto, "exhaustive": Exhaustive, "local": Local, "random": Random}
