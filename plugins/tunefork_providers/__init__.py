"""Benchmark providers: real measurements on an NVIDIA GPU or the CPU, and replays of recorded ones."""

from typing import Any

from tunefork import KernelSource, Provider, hookimpl

from .cpu.provider import Cpu
from .cuda.provider import Cuda
from .isolated import Isolated
from .replay.provider import Recorded, Replay


@hookimpl
def tunefork_providers() -> dict[str, type[Provider]]:
    return {"cpu": Cpu, "cuda": Cuda, "isolated": Isolated, "replay": Replay}


@hookimpl
def tunefork_kernels() -> dict[str, type[KernelSource]]:
    return {"recorded": Recorded}


@hookimpl
def tunefork_commands() -> dict[str, Any]:
    # Workers import this package too, and have no use for click.
    from .replay.compare_command import compare

    return {"compare": compare}
