"""The providers that ship with tunefork: real measurements on an NVIDIA GPU or the CPU, and replays of recorded ones.

Copies, checks and isolation are the kit's, so `cpu` and `cuda` only describe a device. Each has a *provider*, which
finds the device, and a *hardware*, which handles its memory and clock. Read `cpu` first, which is the smaller.
`isolated` takes any vendor's hardware by name, and `replay` answers from a recording.
"""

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
