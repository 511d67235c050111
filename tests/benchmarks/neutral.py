"""A timer that belongs to neither tuner."""

import statistics

import torch


def interleaved_us(launches, rounds):
    """Each launch's median time over rounds in which all take turns, with the L2 cache flushed before each."""
    flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    events = [[] for _ in launches]
    for _ in range(rounds + 1):
        for launch, pairs in zip(launches, events, strict=True):
            pairs.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
            flush.zero_()
            pairs[-1][0].record()
            launch()
            pairs[-1][1].record()
    torch.cuda.synchronize()
    return [1000 * statistics.median(start.elapsed_time(end) for start, end in pairs[1:]) for pairs in events]
