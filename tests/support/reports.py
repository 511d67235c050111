"""Results to report on. Their times and clocks are made up."""

import itertools
import random

import attrs

from tunefork import BaselineRun, Device, Result, Trial

HOSTILE = "</script></svg></pre><img src=x onerror=window.ran=1><script>window.ran=1</script>\"'&lt;{{7*7}}$\\nope{$"
UNPRINTABLE = "\x00\x1b[2J\u202e\udc80"


def result_of(*trials, **fields):
    return Result(**{"name": "kernel", "device": Device("cuda", "Some GPU"), "elapsed_s": 1.0, **fields}, trials=trials)


def searched(count, **fields):
    """BM matters most, then BN, and `idle` not at all. One config in seven fails."""
    rng = random.Random(count)
    space = list(itertools.product([16, 32, 64, 128, 256], [8, 16, 32, 64], range(count // 20 + 1)))
    rng.shuffle(space)
    trials = []
    for at, (bm, bn, idle) in enumerate(space[:count]):
        config, time_us = {"BM": bm, "BN": bn, "idle": idle}, (8 + 4096 / bm) * (1 + bn / 100) * rng.uniform(1, 1.02)
        samples = [time_us * rng.uniform(0.99, 1.01) for _ in range(6)]
        trial = Trial(config, "ok", time_us, samples_us=samples, compile_s=0.5)
        if at % 7 == 3:
            trial = Trial(config, "launch_error", error=f"out of shared memory: {bm * bn} bytes\nsecond line")
        trials.append(attrs.evolve(trial, finished_s=1 + at / count))
    runs = tuple(BaselineRun("cuda:0", time_us) for time_us in (100.0, 101.0, 99.0))
    return result_of(*trials, **{"elapsed_s": 3.0, "baseline_runs": runs, **fields})


def hostile(text=HOSTILE, size=1):
    """`text` is in every field that holds any."""
    trials = [
        Trial({text: text, "$x$": f"<b>{at}"}, "ok", 2.0 + at, timer=text, metrics={text: at}, derived={text: text})
        for at in range(2)
    ]
    return result_of(
        *trials,
        Trial({text: "$\\nope$"}, "crash", error=f"{text}\n{text}"),
        **dict.fromkeys(["name", "dtype", "provider", "strategy", "snippet"], text),
        **dict.fromkeys(["heuristics", "notes", "left_out"], (text,)),
        device=Device(text, text, arch=text),
        shape={text: size},
        baseline_runs=(BaselineRun(text, 1.0), BaselineRun(text, 1.1)),
    )
