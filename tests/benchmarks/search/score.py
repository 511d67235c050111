"""Scores searches on recorded spaces: the true best time over the best found. It needs no GPU.

    python tests/benchmarks/search/score.py scores FILE... [--max-trials 100] [--peers]
    python tests/benchmarks/search/score.py transfer FILE
    python tests/benchmarks/search/score.py outward FILE... [--max-trials 24]
    python tests/benchmarks/search/score.py proposals FILE...

`scores` runs tunefork's defaults with no store, and with --peers Optuna's and Kernel Tuner's strategies, which must be
installed. `transfer` gives each shape 8 trials, with all the other shapes in the store. `proposals` times the strategy.
`outward` gives each search a default, and 16 pending trials, and compares with a search of its warps and stages alone.
"""

import argparse
import functools
import itertools
import math
import multiprocessing
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import tunefork
import tunefork.kit
from tunefork.kit import read_recording, recorded_kernel

OURS = {
    "tunefork": {},
    "tunefork, 16 pending": {"provider": "replay:width=16"},
    "tunefork, no heuristics": {"heuristics": []},
    "tunefork, evolution": {"strategy": "evolution"},
}


@functools.cache
def load(path):
    recording = read_recording(path)
    return recording, recorded_kernel(recording)


def times_of(path, shape):
    return {config: trial.time_us or math.inf for config, trial in load(path)[0].trials(shape).items()}


def found_by_us(path, shape, count, seed, **settings):
    result = tunefork.tune(load(path)[1], shape=shape, max_trials=count, seed=seed, **{"store": False, **settings})
    return [trial.time_us or math.inf for trial in result.trials]


def score(name, path, shape, count, seed):
    """At half of the trials, and at all. Each budget is a run of its own, as some strategies plan by it."""
    times = times_of(path, shape)
    if name in OURS:
        runs = (found_by_us(path, shape, each, seed, **OURS[name]) for each in (count // 2, count))
    else:
        from peers import PEERS

        runs = (PEERS[name](times, each, seed) for each in (count // 2, count))
    return [min(times.values()) / min(run) for run in runs]


def scores(pool, options):
    names = list(OURS)
    if options.peers:
        from peers import PEERS

        names += PEERS
    cases = [(path, shape) for path in options.files for shape in load(path)[0].shapes]
    for name in names:
        jobs = [(name, *case, options.max_trials, seed) for case in cases for seed in range(options.seeds)]
        half, whole = map(statistics.fmean, zip(*pool.starmap(score, jobs), strict=True))
        print(f"{name:<40} {half:.3f} at {options.max_trials // 2}, {whole:.3f} at {options.max_trials}", flush=True)


def transferred(path, at, stores, seed):
    shape = load(path)[0].shapes[at]
    with tempfile.TemporaryDirectory() as store:
        for other in stores[:at] + stores[at + 1 :]:
            shutil.copytree(other, store, dirs_exist_ok=True)
        return min(times_of(path, shape).values()) / min(found_by_us(path, shape, 8, seed, store=store))


def transfer(pool, options):
    fillings = {"searched in 50 trials": {"max_trials": 50}, "exhaustive": {"strategy": "exhaustive"}}
    for path, (label, settings) in itertools.product(options.files, fillings.items()):
        recording, kernel = load(path)
        with tempfile.TemporaryDirectory() as folder:
            stores = [f"{folder}/{at}" for at in range(len(recording.shapes))]
            for shape, store in zip(recording.shapes, stores, strict=True):
                tunefork.tune(kernel, shape=shape, store=store, **settings)
            jobs = [(path, at, stores, seed) for at in range(len(stores)) for seed in range(options.seeds)]
            print(f"{path.name}, other shapes {label}: {statistics.fmean(pool.starmap(transferred, jobs)):.3f} at 8")


DEFAULTS = {"a good default": (0.7, 0.9), "a poor default": (0.1, 0.5)}
"""The share of the best speed that each has."""


def from_a_default(path, shape, share, count, seed, heuristics):
    """The default's score, that of a search of its launch options, and that of a search of the whole space."""
    times = times_of(path, shape)
    best, (low, high) = min(times.values()), share
    if not (fitting := [config for config, time_us in times.items() if low <= best / time_us <= high]):
        return None
    default = random.Random(seed).choice(fitting)
    tiles = {name: value for name, value in default.items() if not name.startswith("num_")}
    options = [config for config in times if tiles.items() <= config.items()]
    settings = {"default": default, "provider": "replay:width=16", "heuristics": heuristics}
    runs = (found_by_us(path, shape, count, seed, **settings, **space) for space in ({"space": options}, {}))
    return [best / times[default], *(best / min(run) for run in runs)]


def outward(pool, options):
    cases = [(path, shape) for path in options.files for shape in load(path)[0].shapes]
    for (label, share), heuristics in itertools.product(DEFAULTS.items(), ([], None)):
        jobs = [(*case, share, options.max_trials, seed, heuristics) for case in cases for seed in range(options.seeds)]
        found = list(filter(None, pool.starmap(from_a_default, jobs)))
        default, part, whole = map(statistics.fmean, zip(*found, strict=True))
        worse = statistics.fmean(each[2] < 0.98 * each[1] for each in found)
        label += ", no heuristics" * (heuristics == [])
        print(
            f"{label:<30} {default:.3f}; its options {part:.3f}; all {whole:.3f}, and worse in {worse:.0%}", flush=True
        )


class Timed(tunefork.Strategy):
    def __init__(self):
        self.times_ms = []

    def propose(self, search):
        proposals = tunefork.lookup(tunefork.Strategy, "model").propose(search)
        while True:
            started = time.perf_counter()
            config = next(proposals, None)
            self.times_ms.append(1000 * (time.perf_counter() - started))
            if config is None:
                return
            yield config


def proposals(pool, options):
    for path, count in itertools.product(options.files, (100, 1000)):
        found_by_us(path, load(path)[0].shapes[0], count, 0, strategy=(timed := Timed()))
        first, median, mean = timed.times_ms[0], statistics.median(timed.times_ms), statistics.fmean(timed.times_ms)
        print(
            f"{path.name}, {len(timed.times_ms)} proposals: mean {mean:.1f} ms, median {median:.1f}, first {first:.0f}"
        )


def main():
    jobs = {each.__name__: each for each in (scores, transfer, outward, proposals)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--max-trials", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    with multiprocessing.Pool(tunefork.kit.usable_cores()) as pool:
        jobs[options.job](pool, options)


if __name__ == "__main__":
    main()
