"""The options, and the choice of device and inner provider. Ray is imported only once a cluster is needed."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import TYPE_CHECKING

import attrs

from tunefork import Device, Diagnosis, Feed, Findings, Problem, Provider, Trial, UsageError, installed, kit, lookup

from ._resources import GPU, default_resource

if TYPE_CHECKING:
    from ._compilers import TaskFor
    from ._messages import Setting

_SOME_GPUS = (Device("cuda", vendor="nvidia"), Device("cuda", vendor="amd"))


def _validate_inner(_: object, __: object, inner: str | Provider | None) -> None:
    if inner is not None and isinstance(lookup(Provider, inner), Ray):
        raise UsageError("inner cannot be ray itself: name the provider that is to run on each device")


@attrs.frozen
class Ray(Provider):
    """Compiles on the CPU nodes of a Ray cluster, and times on all of its devices through another provider."""

    inner: str | Provider | None = attrs.field(
        default=None,
        validator=_validate_inner,
        metadata={"help": "the provider that runs on each device; by default the one of highest priority"},
    )
    address: str | None = attrs.field(
        default=None,
        metadata={"help": "the cluster, as host:port or auto; by default this process's Ray, or else a new local one"},
    )
    resource: str | None = attrs.field(
        default=None,
        metadata={"help": "the Ray resource that counts devices; by default GPU, and for CPUs one device a node"},
    )
    compilers: int | None = attrs.field(
        default=None,
        validator=attrs.validators.optional(attrs.validators.ge(0)),
        metadata={"help": "the most compiles at once; 0 leaves compiling to the inner provider"},
    )
    retries: int = attrs.field(
        default=2,
        validator=attrs.validators.ge(1),
        metadata={"help": "how often a config is tried again after the node or process that had it was lost"},
    )
    wait_s: float = attrs.field(
        default=120.0,
        validator=attrs.validators.gt(0),
        metadata={"help": "seconds to wait while no device is ready"},
    )

    def find_device(self, place: str | None) -> Device | None:
        inner = self._named()
        if inner is not None and type(inner).find_device is Provider.find_device:
            return None  # It would say no more on any node.
        if self._remote() and place in (None, "cpu"):
            from ._survey import commonest_device

            here = None if inner is None else inner.find_device(None)
            resource = self.resource or (GPU if here is None else default_resource(here))
            device = commonest_device(self.address, self.inner, resource, self.wait_s)
            if device is None and inner is not None and any(inner.priority(gpu) is not None for gpu in _SOME_GPUS):
                raise UsageError(f"the Ray cluster has no {resource} that the inner provider supports")
            return device
        if inner is None:
            return None
        return inner.find_device(place) or (inner.find_device(None) if place == "cpu" else None)

    def place_for(self, device: Device) -> str:
        if self._remote():
            return "cpu"
        return device.place if (inner := self._named()) is None else inner.place_for(device)

    def capturing(self, device: Device) -> bool:
        return (inner := self._local(device)) is not None and inner.capturing(device)

    def synchronize(self, device: Device) -> None:
        if (inner := self._local(device)) is not None:
            inner.synchronize(device)

    def diagnose(self) -> Iterator[Diagnosis]:
        try:
            yield Diagnosis("ok", "ray", f"Ray {metadata.version('ray')} is installed; every node needs the same")
        except metadata.PackageNotFoundError:
            yield Diagnosis("error", "ray", "Ray is not installed", "pip install ray")
            return
        if self.address is not None:
            from ._session import require_reachable

            try:
                require_reachable(self.address, self.wait_s)
            except UsageError as error:
                yield Diagnosis("error", "ray", str(error), "start the cluster with `ray start --head`")

    def run(self, problem: Problem, feed: Feed) -> Iterator[Trial | Findings]:
        try:
            import ray  # noqa: F401
        except ImportError as error:
            raise UsageError(f"provider ray needs Ray ({error}): pip install ray") from None
        from ._messages import Setting
        from ._payload import make_packer

        inner = self.inner or _best_for(problem.device)
        if inner is None:
            raise UsageError(f"no provider supports {problem.device.place}: name one, as in ray:inner=cuda")
        packer = make_packer()
        setting = Setting.of(problem, inner, packer)
        task_for = None if self.compilers == 0 else lookup(Provider, inner).precompiler(problem)
        return self._run(problem, feed, setting, packer, task_for)

    def _run(
        self, problem: Problem, feed: Feed, setting: Setting, packer: kit.Packer, task_for: TaskFor | None
    ) -> Iterator[Trial | Findings]:
        from ._compilers import Compilers
        from ._fleet import Fleet
        from ._race import Race
        from ._session import connected

        resource = self.resource or default_resource(problem.device)
        with (
            connected(self.address, self.wait_s),
            contextlib.closing(Fleet(setting, resource, self.retries, self.wait_s)) as fleet,
            contextlib.closing(Compilers(task_for, self.compilers, resource, problem.timeout_s, self.wait_s)) as pool,
        ):
            yield from Race(problem, feed, fleet, pool, packer, self.retries).run()

    def _named(self) -> Provider | None:
        return None if self.inner is None else lookup(Provider, self.inner)

    def _remote(self) -> bool:
        """Whether the devices may differ from this host's.

        The core asks every installed provider for a device, so one without options must never speak for a cluster.
        """
        ray = sys.modules.get("ray")
        return self.address is not None or (self.inner is not None and ray is not None and ray.is_initialized())

    def _local(self, device: Device) -> Provider | None:
        """The inner provider, if this host has such a device too."""
        if (choice := self.inner or _best_for(device)) is None:
            return None
        inner = lookup(Provider, choice)
        return inner if inner.find_device(device.place) is not None else None


def _best_for(device: Device) -> str | None:
    """The name of the installed provider with the highest priority for a device."""
    priorities = {name: provider.priority(device) for name, provider in installed(Provider).items()}
    ranks = {name: priority for name, priority in priorities.items() if priority is not None}
    return max(ranks, key=ranks.__getitem__, default=None)
