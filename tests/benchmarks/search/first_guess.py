"""Scores what runs before anything is timed: a search's first trial, and the guess of mode `frozen`. It needs no GPU.

    python tests/benchmarks/search/first_guess.py FILE... [--seeds 3] [--shapes odd] [--no-heuristics] [--together]

A score is the true best time over that of the one config, or 0 if it fails. Each shape is scored with an empty store,
and then with a store that has a search of 50 trials for each of the file's other shapes. None of those searches has
seen the shape that is scored.
"""

import argparse
import gc
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from score import found_by_us, load, times_of

from tunefork._online.guesses import guesses
from tunefork._run.settings import Settings
from tunefork._run.tune import plan_at_shape

SEARCHED = 50
PARTS = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}
COLUMNS = ("empty: first", "guess", "ms", "others: first", "guess", "ms")


def scored(path, shape, seed, store, heuristics):
    """The score of the first trial, that of the guess, and the milliseconds that the guess took."""
    times, kernel = times_of(path, shape), load(path)[1]
    plan = plan_at_shape(kernel, kernel.device, Settings(store=store, heuristics=heuristics), shape, None, {})
    assert plan.stored() is None
    gc.collect()  # Of the searches before it.
    started = time.perf_counter()
    guess = next(guesses(plan))[0]
    elapsed_ms = 1000 * (time.perf_counter() - started)
    first = plan_at_shape(
        kernel, kernel.device, Settings(store=store, heuristics=heuristics, seed=seed, max_trials=1), shape, None, {}
    ).first_configs()[0]
    return [min(times.values()) / times[first], min(times.values()) / times[guess], elapsed_ms]


def rows_of(path, seed, options):
    """A row of `COLUMNS` for each shape that is scored."""
    shapes, heuristics = load(path)[0].shapes, [] if options.no_heuristics else None
    with tempfile.TemporaryDirectory() as folder:
        if not options.together:
            for at, shape in enumerate(shapes):
                found_by_us(path, shape, SEARCHED, seed, store=f"{folder}/{at}", heuristics=heuristics)
        for at in range(len(shapes))[PARTS[options.shapes]]:
            store = f"{folder}/without {at}"
            empty = scored(path, shapes[at], seed, store, heuristics)
            for other in (each for each in range(len(shapes)) if each != at):
                if options.together:
                    found_by_us(path, shapes[other], SEARCHED, seed, store=store, heuristics=heuristics)
                else:
                    shutil.copytree(f"{folder}/{other}", store, dirs_exist_ok=True)
            yield [*empty, *scored(path, shapes[at], seed, store, heuristics)]


def show(label, rows):
    means = [statistics.fmean(column) for column in zip(*rows, strict=True)]
    cells = (f"{mean:>14.{0 if name == 'ms' else 3}f}" for name, mean in zip(COLUMNS, means, strict=True))
    print(f"{label:<24}{''.join(cells)}", flush=True)
    return means


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shapes", choices=PARTS, default="all", help="which to score, from 0")
    parser.add_argument("--no-heuristics", action="store_true", help="as for a kernel that no estimate covers")
    parser.add_argument("--together", action="store_true", help="let the other searches learn from each other")
    options = parser.parse_args()
    print(" " * 24 + "".join(f"{name:>14}" for name in COLUMNS))
    files = [[row for seed in range(options.seeds) for row in rows_of(path, seed, options)] for path in options.files]
    means = [show(path.name, rows) for path, rows in zip(options.files, files, strict=True)]
    show("mean of the files", means)
    show("mean of the shapes", [row for rows in files for row in rows])


if __name__ == "__main__":
    main()
