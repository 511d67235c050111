"""Stands in for PyTorch's profiler where there is no GPU. A program says what has run, with `ran`."""

import time

from tunefork._online.profiling import recording
from tunefork._system.internals import torch_profiler

_RECORDED = []


def ran(name, time_us):
    for activities in _RECORDED:
        activities.append(torch_profiler.Activity(name, time.time_ns(), round(1000 * time_us)))


def start():
    if _RECORDED:
        raise RuntimeError("PyTorch's profiler is in use already")
    _RECORDED.append([])
    return lambda: iter(_RECORDED.pop())


def plug_in(setattr=setattr):
    setattr(torch_profiler, "has_gpu", lambda: True)
    setattr(torch_profiler, "start", start)


def use_gpu():
    """What PyTorch does for a profiled command as the program first uses a GPU."""
    import torch

    for action, _ in torch.cuda._queued_calls:
        if action is recording._begin:
            action()
