"""Finds out what a cluster's devices are, for a caller that has none of them."""

from __future__ import annotations

import functools
import pickle
from collections import Counter
from typing import Any

import ray
from ray.exceptions import RayError

from tunefork import Device, Provider, UsageError, installed

from ._messages import model_of, pack_provider, unpack_provider
from ._nodes import Node, cause_of, living_nodes
from ._resources import GPU
from ._session import connected
from ._timing_actor import see_only_own_gpu

# Once one node has answered, the others get this long. Their devices may be busy with other work.
_STRAGGLERS_S = 5.0


def commonest_device(
    address: str | None, inner: str | Provider | None, resource: str | None, wait_s: float
) -> Device | None:
    """None if the inner provider describes no device, and nothing says that it needs a special one."""
    with connected(address, wait_s):
        nodes = living_nodes()
        if resource == GPU and inner is None and not any(node.devices(GPU) for node in nodes):
            resource = None
        if not (offering := tuple(node for node in nodes if node.devices(resource))):
            return None
        return _survey(offering, pickle.dumps(inner and pack_provider(inner)), resource, wait_s)


# The core asks several times for one run, and a node's hardware stays the same for as long as its id does.
@functools.lru_cache(maxsize=16)
def _survey(nodes: tuple[Node, ...], inner: bytes, resource: str | None, wait_s: float) -> Device | None:
    scouts = {node: _ACTOR.options(**node.claim(resource), max_restarts=0).remote() for node in nodes}
    asked = {scout.look.remote(inner, resource): node for node, scout in scouts.items()}
    counts: Counter[object] = Counter()
    devices, causes = {}, []
    try:
        if not ray.wait([*asked], timeout=wait_s)[0]:
            raise UsageError(f"no {resource or 'CPU'} of the Ray cluster came free in {wait_s:g} s: raise wait_s=")
        for ref in ray.wait([*asked], num_returns=len(asked), timeout=_STRAGGLERS_S)[0]:
            try:
                if (device := ray.get(ref)) is not None:
                    devices[model_of(device)] = device
                    counts[model_of(device)] += asked[ref].devices(resource)
            except RayError as error:
                causes.append(f"{asked[ref].name}: {cause_of(error)}")
    finally:
        for scout in scouts.values():
            ray.kill(scout)
    if causes and not devices:
        raise UsageError(f"no node of the Ray cluster could describe its device: {causes[0]}")
    return devices[max(sorted(devices), key=counts.__getitem__)] if devices else None


class Scout:
    """A short-lived Ray actor that reports which device its node has."""

    def look(self, inner: bytes, resource: str | None) -> Device | None:
        see_only_own_gpu()
        packed = pickle.loads(inner)
        providers = [unpack_provider(packed)] if packed else installed(Provider).values()
        found = (provider.find_device(None if resource else "cpu") for provider in providers)
        return max(filter(None, found), key=lambda device: device.kind != "cpu", default=None)


_ACTOR: Any = ray.remote(Scout)
