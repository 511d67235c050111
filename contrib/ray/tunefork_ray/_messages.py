"""What passes between the caller and a timing actor.

Configs go by number, as a copy of one may not equal the original.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from tunefork import Device, Findings, Problem, Provider, Trial, kit, lookup

from ._payload import Payload
from ._switches import changed_switches


def model_of(device: Device) -> tuple[str, str, str]:
    return device.kind, device.name, device.arch


def pack_provider(choice: str | Provider) -> Payload:
    return Payload.of(choice, "the inner provider")


def unpack_provider(payload: Payload) -> Provider:
    return lookup(Provider, payload.open())


@attrs.frozen(eq=False)
class Setting:
    """All that a timing actor needs, but for the configs. The caller sends it once, when the actor joins."""

    device: Device
    inner: Payload
    problem: Payload
    switches: Mapping[str, Any]

    @classmethod
    def of(cls, problem: Problem, inner: str | Provider, packer: kit.Packer) -> Setting:
        payload = Payload.of(problem, f"{problem.name} or its arguments", packer)
        return cls(problem.device, pack_provider(inner), payload, changed_switches(problem.device.kind))


@attrs.frozen
class Ticket:
    """One config for a timing actor to try, with its binary if a compile actor has made one."""

    number: int
    config: Payload
    """The config and its derived arguments."""
    package: bytes | None


@attrs.frozen
class Order:
    """A message that gives more configs to a heat, and may begin or end that heat."""

    tickets: tuple[Ticket, ...] = ()
    begin: bool = False
    time_left_s: float | None = None
    last: bool = False
    cut: bool = False
    """The budget is spent: drop what is pending."""


@attrs.define
class News:
    """What a heat has produced since the caller last asked."""

    trials: dict[int, Trial] = attrs.Factory(dict)
    findings: Findings | None = None
    width: int | None = None
    ended: bool = False
    fault: str | None = None
    refused: bool = False
    """The fault is the user's, so another device would do no better."""
