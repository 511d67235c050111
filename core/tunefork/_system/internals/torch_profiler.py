"""Records the work that runs on GPUs, with PyTorch's profiler. The program must have imported torch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Activity(NamedTuple):
    """One run of a kernel, or one copy, on a device."""

    name: str
    launched_ns: int
    """When the host asked for it, by the clock of `time.time_ns`."""
    duration_ns: int


def has_gpu() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_available())


def once_gpu_is_used(action: Callable[[], object]) -> None:
    """Starting a profiler before that would start the driver, and a forked child could then not use it."""
    sys.modules["torch"].cuda._lazy_call(action)


def start() -> Callable[[], Iterator[Activity]]:
    """Begin to record all threads. The result ends that, and must be called on this thread.

    This is the profiler beneath `torch.profiler`, which would build a tree of Python objects for every event.
    """
    torch: Any = sys.modules["torch"]
    if torch.autograd.profiler._is_profiler_enabled:
        raise RuntimeError("PyTorch's profiler is in use already")
    profiler = torch.autograd.profiler.profile(use_cpu=False, use_device="cuda", use_kineto=True)
    profiler.__enter__()

    def stop() -> Iterator[Activity]:
        if not torch.autograd.profiler._is_profiler_enabled:
            raise RuntimeError("the program has used PyTorch's profiler meanwhile")
        is_cut_short = getattr(torch.autograd, "_is_kineto_stopped", bool)()  # Older versions only print a warning.
        profiler.__exit__(None, None, None)  # It waits for the device.
        if is_cut_short:
            raise RuntimeError("it launched more kernels than the profiler has room for")
        return _activities(profiler.kineto_results.events(), torch.autograd.DeviceType.CPU)

    return stop


def _activities(events: list[Any], host: object) -> Iterator[Activity]:
    """A call of the driver and the work that it starts share an ID. All the kernels of a graph have its launch's."""
    calls = (each for each in events if each.device_type() == host and each.name().startswith(("cu", "hip")))
    launched_ns = {each.correlation_id(): each.start_ns() for each in calls}
    for each in events:
        if each.device_type() != host and not each.is_user_annotation():
            yield Activity(each.name(), launched_ns.get(each.correlation_id(), each.start_ns()), each.duration_ns())
