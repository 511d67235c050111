"""Benchmark providers: real measurements on an NVIDIA GPU or the CPU, and replays of recorded ones."""

from typing import Any

from tunefork import KernelSource, Provider, hookimpl

from .cpu import Cpu
from .cuda import Cuda
from .isolated import Isolated
from .replay import Recorded, Replay


@hookimpl
def tunefork_providers() -> dict[str, type[Provider]]:
    return {"cpu": Cpu, "cuda": Cuda, "isolated": Isolated, "replay": Replay}


@hookimpl
def tunefork_kernels() -> dict[str, type[KernelSource]]:
    return {"recorded": Recorded}


@hookimpl
def tunefork_commands() -> dict[str, Any]:
    # Workers import this package too, and have no use for click.
    from .curves import compare

    return {"compare": compare}
