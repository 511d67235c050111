"""One card, as NVML shows it. Only queries are made, so no setting ever changes."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import pynvml

from tunefork import Device, TuneforkError

POWER_CAP = "its power cap"
# Idleness and clocks that an administrator has fixed are no throttling.
_THROTTLES = {0x04: POWER_CAP, 0x08: "a hardware slowdown", 0x60: "heat", 0x80: "the power brake"}


class NoCard(TuneforkError):
    """NVML is missing, or cannot see the device."""


@attrs.frozen
class Reading:
    """The card's state at one moment. What it does not report is None, or empty."""

    clock_mhz: int | None
    memory_clock_mhz: int | None
    temperature_c: int | None
    throttles: frozenset[str]


@functools.cache
def _start() -> None:
    """NVML stays up for the life of the process, as starting it takes longer than tuning a compiled kernel."""
    pynvml.nvmlInit()


class Card:
    """NVML's handle of one device, which is a card or a MIG slice of one. The provider makes one for each run."""

    def __init__(self, device: Device) -> None:
        # CUDA names a slice like "NVIDIA A100-SXM4-40GB MIG 1g.5gb".
        self._is_slice = "MIG" in device.name.split()
        try:
            _start()
            if not self._is_slice and pynvml.nvmlDeviceGetCount() == 1:
                self._handle = self._own_handle = pynvml.nvmlDeviceGetHandleByIndex(0)
            elif not self._is_slice:  # NVML numbers the cards in its own way, and ignores CUDA_VISIBLE_DEVICES.
                self._handle = self._own_handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{_uuid(device)}")
            else:  # A slice has its own processes, but the clocks and the heat are the whole card's.
                self._own_handle = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{_uuid(device)}")
                self._handle = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._own_handle)
        except pynvml.NVMLError as error:
            raise NoCard(f"NVML cannot see {device.place}: {error}") from None

    def read(self) -> Reading:
        # The newer name is missing from drivers before 535.
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) if reasons is None else reasons
        return Reading(
            self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM),
            self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_MEM),
            self._ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
            frozenset(name for bits, name in _THROTTLES.items() if (reasons or 0) & bits),
        )

    def energy_mj(self) -> int | None:
        """A counter, which the card brings up to date every 20 to 100 ms. A slice has none of its own."""
        if self._is_slice:
            return None
        energy: int | None = self._ask(pynvml.nvmlDeviceGetTotalEnergyConsumption)
        return energy

    def strangers(self, own: int) -> int:
        """How many other processes have a context on the card, where this one and its workers have `own`."""
        pids = []
        with contextlib.suppress(pynvml.NVMLError):
            pids = [process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(self._own_handle)]
        if os.getpid() not in pids:  # In a container, NVML may give the host's numbers.
            return max(0, len(pids) - own)
        return sum(not _is_ours(pid) for pid in pids)

    def _ask(self, query: Callable[..., Any], *args: Any) -> Any:
        with contextlib.suppress(pynvml.NVMLError):
            return query(self._handle, *args)
        return None


def _uuid(device: Device) -> str:
    """As CUDA gives it, without the prefix that says whether it is a card's or a slice's."""
    import torch

    properties: Any = torch.cuda.get_device_properties(device.index)
    return str(properties.uuid)


def _is_ours(pid: int) -> bool:
    """This process, or a worker, which is the child of a server of its own."""
    with contextlib.suppress(OSError):
        for _ in range(2):
            if pid != os.getpid():
                pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return pid == os.getpid()
