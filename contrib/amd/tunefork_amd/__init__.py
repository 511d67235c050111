"""Heuristics for AMD's CDNA GPUs, and a ROCm provider."""

from tunefork import Heuristic, Provider, hookimpl

from .heuristic import Cdna
from .provider import Rocm


@hookimpl
def tunefork_heuristics() -> dict[str, type[Heuristic]]:
    return {"amd": Cdna}


@hookimpl
def tunefork_providers() -> dict[str, type[Provider]]:
    return {"amd": Rocm}
