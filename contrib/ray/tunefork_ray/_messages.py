"""What passes between the caller and a station. Configs go by number: a copy of one may not equal the original."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from tunefork import Device, Findings, Problem, Provider, Trial, kit, lookup

from ._cargo import Cargo
from ._switches import changed_switches


def model_of(device: Device) -> tuple[str, str, str]:
    return device.kind, device.name, device.arch


def pack_provider(choice: str | Provider) -> Cargo:
    return Cargo.of(choice, "the inner provider")


def unpack_provider(cargo: Cargo) -> Provider:
    return lookup(Provider, cargo.open())


@attrs.frozen(eq=False)
class Setting:
    """All that a station needs, but for the configs."""

    device: Device
    inner: Cargo
    problem: Cargo
    switches: Mapping[str, Any]

    @classmethod
    def of(cls, problem: Problem, inner: str | Provider, packer: kit.Packer) -> Setting:
        cargo = Cargo.of(problem, f"{problem.name} or its arguments", packer)
        return cls(problem.device, pack_provider(inner), cargo, changed_switches(problem.device.kind))


@attrs.frozen
class Ticket:
    number: int
    config: Cargo
    """The config and its derived arguments."""
    package: bytes | None


@attrs.frozen
class Order:
    """More configs for a heat, which is one run of the inner provider."""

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
