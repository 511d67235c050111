"""NVIDIA's architectures, and a provider that watches the card as it measures."""

from tunefork import Heuristic, Provider, hookimpl

from .heuristic import Architecture
from .provider import Nvidia


@hookimpl
def tunefork_heuristics() -> dict[str, type[Heuristic]]:
    return {"nvidia": Architecture}


@hookimpl
def tunefork_providers() -> dict[str, type[Provider]]:
    return {"nvidia": Nvidia}
