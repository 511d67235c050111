"""What the benchmarks share: a timer that belongs to neither tuner, and fresh processes."""

import contextlib
import importlib.util
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

HEAD_START_CYCLES = 200_000


def in_fresh_process(function, *arguments, cores=None, first_core=0, folder=None, prefix=(), limit_s=None):
    """The result of a function, as JSON carries it. Its caches and store are in `folder`, or else empty."""
    with tempfile.TemporaryDirectory() as empty:
        variables = (
            "TRITON_CACHE_DIR",
            "TORCHINDUCTOR_CACHE_DIR",
            "HELION_CACHE_DIR",
            "TILELANG_CACHE_DIR",
            "CUPY_CACHE_DIR",
            "CUDA_CACHE_PATH",
            *(["TUNEFORK_CUDA_CACHE"] if importlib.util.find_spec("tunefork_cuda") else []),
            "TUNEFORK_STORE",
        )
        caches = {name: os.path.join(folder or empty, name.lower()) for name in variables}
        pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[first_core:][:cores]))]
        source = Path(function.__code__.co_filename).resolve()
        call = [sys.executable, __file__, source, function.__name__, json.dumps(arguments), f"{empty}/result"]
        with subprocess.Popen([*pinned, *prefix, *call], env={**os.environ, **caches}, start_new_session=True) as child:
            try:
                if child.wait(limit_s):
                    raise RuntimeError(f"{function.__name__} ended with {child.returncode}")
            finally:  # A peer that was stopped leaves compilers running.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        return json.loads(Path(empty, "result").read_text())


def unless_it_fails(function, *arguments, limit_s=None):
    """The result from a fresh process, or None if that failed, for a race that goes on without it."""
    try:
        return in_fresh_process(function, *arguments, limit_s=limit_s)
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        print(error, flush=True)
        return None


def stopwatch():
    """Starts once the GPU is idle, and gives a function that reads it likewise."""
    torch.cuda.synchronize()
    started = time.perf_counter()

    def seconds():
        torch.cuda.synchronize()
        return time.perf_counter() - started

    return seconds


def floor_of(results):
    """What the compiles of some results alone must take, on the cores that this process has."""
    compiles_s = [trial.compile_s or 0 for result in results for trial in result.trials]
    return {"compiles_s": sum(compiles_s), "slowest_s": max(compiles_s), "cores": len(os.sched_getaffinity(0))}


def over_floor(seconds, floor):
    least_s = max(floor["compiles_s"] / floor["cores"], floor["slowest_s"])
    compiles = f"compiles {floor['compiles_s']:.1f} s, slowest {floor['slowest_s']:.1f} s"
    return f"{seconds / least_s:.2f} of the floor ({least_s:.2f} s; {compiles})"


def interleaved_us(launches, rounds):
    """Each launch's median time over rounds in which all take turns, with the L2 cache flushed before each.

    The order is shuffled in every round. The cost of a launch cycles with its place in the stream, so in a fixed order
    a 5 us kernel keeps an advantage or a handicap of up to 1 us. The GPU waits before each round, or a launch that
    takes the host longer than a flush would have that time counted.
    """
    flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    events = [[] for _ in launches]
    turns, rng = list(zip(launches, events, strict=True)), random.Random(0)
    for _ in range(rounds + 1):
        rng.shuffle(turns)
        torch.cuda._sleep(HEAD_START_CYCLES * len(launches))
        for launch, pairs in turns:
            pairs.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
            flush.zero_()
            pairs[-1][0].record()
            launch()
            pairs[-1][1].record()
    torch.cuda.synchronize()
    return [1000 * statistics.median(start.elapsed_time(end) for start, end in pairs[1:]) for pairs in events]


if __name__ == "__main__":
    source, name, arguments, path = sys.argv[1:]
    # A contrib package's race.py and kernels.py must come before those of this folder.
    sys.path.insert(0, str(Path(source).parent))
    module = Path(source).stem
    Path(path).write_text(json.dumps(getattr(importlib.import_module(module), name)(*json.loads(arguments))))
    sys.stdout.flush()
    os._exit(0)  # A stopped peer may have compiles under way, and nothing should wait for them.
