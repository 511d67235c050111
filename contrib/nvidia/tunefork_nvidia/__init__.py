"""NVIDIA's architectures, and a provider that watches the card as it measures.

Read `provider` first. It wraps `cuda`, and puts the bench of `watched` around that one's. `card` takes a *reading* of
clocks, heat and throttling from NVML, and `energy` measures by its counter. `heuristic` applies the table in `limits`.
"""

from tunefork import Heuristic, Provider, hookimpl

from .heuristic import Architecture
from .provider import Nvidia


@hookimpl
def tunefork_heuristics() -> dict[str, type[Heuristic]]:
    return {"nvidia": Architecture}


@hookimpl
def tunefork_providers() -> dict[str, type[Provider]]:
    return {"nvidia": Nvidia}
