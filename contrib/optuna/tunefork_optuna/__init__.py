"""The strategy `optuna`, which lets any Optuna sampler choose the configs.

A sampler asks for parameters, and a study is Optuna's history of what it asked and what that cost.

Read `strategy` first, then `study`. `encoding` translates configs, `nearby` replaces a config that cannot be tried,
`samplers` makes the sampler, and `calls` keeps Optuna quiet.
"""

from tunefork import Strategy, hookimpl

from .strategy import Optuna

__all__ = ["Optuna"]


@hookimpl
def tunefork_strategies() -> dict[str, type[Strategy]]:
    return {"optuna": Optuna}
