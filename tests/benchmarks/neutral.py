"""What the benchmarks share: a timer that belongs to neither tuner, and fresh processes."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile

import torch


def in_fresh_process(*arguments, folder=None, prefix=()):
    """Runs a script, and reads its last line as JSON. Its caches and store are in `folder`, or else empty."""
    with tempfile.TemporaryDirectory() as empty:
        variables = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH", "TUNEFORK_STORE")
        caches = {name: os.path.join(folder or empty, name.lower()) for name in variables}
        command = [*prefix, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env={**os.environ, **caches}, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def interleaved_us(launches, rounds):
    """Each launch's median time over rounds in which all take turns, with the L2 cache flushed before each.

    The order is shuffled in every round. The cost of a launch cycles with its place in the stream, so in a fixed order
    a 5 us kernel keeps an advantage or a handicap of up to 1 us.
    """
    flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    events = [[] for _ in launches]
    turns, rng = list(zip(launches, events, strict=True)), random.Random(0)
    for _ in range(rounds + 1):
        rng.shuffle(turns)
        for launch, pairs in turns:
            pairs.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
            flush.zero_()
            pairs[-1][0].record()
            launch()
            pairs[-1][1].record()
    torch.cuda.synchronize()
    return [1000 * statistics.median(start.elapsed_time(end) for start, end in pairs[1:]) for pairs in events]
