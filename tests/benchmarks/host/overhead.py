"""Whether the tuner's own cost per trial stays flat over 2,000 trials. It needs no GPU.

    python tests/benchmarks/host/overhead.py

The function takes microseconds, so the time between two trials is the tuner's: the strategy, the worker's round trips,
the vote, drift marks and the store.
"""

import itertools
import math
import tempfile

import torch

import tunefork

TRIALS, PART = 2000, 250


def scale(x, y, a, b, c, d):
    for _ in range(1 + int(math.dist((a, b, c, d), (3, 5, 2, 6)))):
        torch.mul(x, 2, out=y)


def main():
    space = tunefork.Space(a=range(8), b=range(8), c=range(8), d=range(8))
    for strategy in ("exhaustive", "model"):
        with tempfile.TemporaryDirectory() as store:
            args = torch.rand(64), torch.zeros(64)
            result = tunefork.tune(scale, args, space=space, strategy=strategy, max_trials=TRIALS, store=store)
        marks_s = [trial.finished_s for trial in (*result.trials[::PART], result.trials[-1])]
        each_ms = (f"{1000 * (end - start) / PART:.1f}" for start, end in itertools.pairwise(marks_s))
        print(f"{strategy}: ms for a trial, in each {PART}: {' '.join(each_ms)}")


if __name__ == "__main__":
    main()
