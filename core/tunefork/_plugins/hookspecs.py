"""The hooks of the entry-point group `tunefork.v1`. Each returns a mapping from names to classes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pluggy

from .._model.contracts import Handler, Heuristic, KernelSource, Provider, Strategy
from .._model.hardware import Timer
from .._model.problem import Adapter
from .._model.stored import Exporter

if TYPE_CHECKING:
    import click

hookspec = pluggy.HookspecMarker("tunefork")
hookimpl = pluggy.HookimplMarker("tunefork")


@hookspec
def tunefork_heuristics() -> Mapping[str, type[Heuristic]]:
    """Heuristics. All that apply are used, unless the user names some."""
    raise NotImplementedError


@hookspec
def tunefork_strategies() -> Mapping[str, type[Strategy]]:
    """Search strategies. One is used: the one named, or `auto`."""
    raise NotImplementedError


@hookspec
def tunefork_providers() -> Mapping[str, type[Provider]]:
    """Benchmark providers. One is used: the one named, or the one of highest priority for the device."""
    raise NotImplementedError


@hookspec
def tunefork_handlers() -> Mapping[str, type[Handler]]:
    """Result handlers. They act only when named."""
    raise NotImplementedError


@hookspec
def tunefork_adapters() -> Mapping[str, type[Adapter]]:
    """Adapters. One is used: the one of highest priority for the function."""
    raise NotImplementedError


@hookspec
def tunefork_kernels() -> Mapping[str, type[KernelSource]]:
    """Ready problems. One is used when it is the target."""
    raise NotImplementedError


@hookspec
def tunefork_timers() -> Mapping[str, type[Timer]]:
    """Timers. One is used: the one named by `timer=`, or the hardware's default."""
    raise NotImplementedError


@hookspec
def tunefork_exporters() -> Mapping[str, type[Exporter]]:
    """Export formats. One is used when `tunefork export` names it."""
    raise NotImplementedError


@hookspec
def tunefork_commands() -> Mapping[str, click.Command]:
    """Subcommands of `tunefork`. These are click commands, not classes."""
    raise NotImplementedError
