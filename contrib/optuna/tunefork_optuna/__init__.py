"""Any Optuna sampler as a strategy."""

from tunefork import Strategy, hookimpl

from .strategy import Optuna

__all__ = ["Optuna"]


@hookimpl
def tunefork_strategies() -> dict[str, type[Strategy]]:
    return {"optuna": Optuna}
