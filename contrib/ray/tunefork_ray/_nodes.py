"""What the nodes of a cluster offer, and how work is tied to one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs
import ray
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._resources import GPU


@attrs.frozen
class Node:
    """One living node of the cluster, with the resources that it offers to Ray."""

    id: str
    host: str
    resources: Mapping[str, float] = attrs.field(eq=False)

    @property
    def name(self) -> str:
        """Hosts may share a name, and one host may hold several nodes."""
        return f"{self.host}-{self.id[:8]}"

    @property
    def cores(self) -> int:
        return int(self.resources.get("CPU", 0))

    def devices(self, resource: str | None) -> int:
        """With no resource the node itself is the device, as two timings on its cores would disturb each other."""
        return min(1, self.cores) if resource is None else int(self.resources.get(resource, 0))

    def claim(self, resource: str | None) -> dict[str, Any]:
        """Ray's options for work that runs here, and holds one unit of `resource` or else one core."""
        options: dict[str, Any] = {"scheduling_strategy": NodeAffinitySchedulingStrategy(self.id, soft=False)}
        if resource in (None, "CPU"):
            return {**options, "num_cpus": 1}
        return {**options, "num_cpus": 0, **({"num_gpus": 1} if resource == GPU else {"resources": {resource: 1}})}


def living_nodes() -> list[Node]:
    nodes: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    return [Node(node["NodeID"], node["NodeManagerHostname"], node["Resources"]) for node in nodes if node["Alive"]]


def cause_of(error: BaseException) -> str:
    """One line, without the remote traceback that Ray adds."""
    error = error.cause if isinstance(error, RayTaskError) else error
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
