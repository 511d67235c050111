"""How the provider scales: replays a recorded space on a local Ray, sleeping for its compile and run times.

    python benchmarks/scaling.py matmul.csv.gz

Ray, its actors and the provider are real. The work is not: a sleep needs no core, so 64 workers fit one small host.
"""

import argparse
import csv
import functools
import gzip
import logging
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import ray
from tunefork_ray import Ray
from tunefork_ray._session import keeping_to_this_host

import tunefork

WORKERS = (1, 4, 16, 64)
WORKERS_PER_DEVICE = 16
# A trial's runs, as for a config that is checked and then dropped as a loser, and a figure for loading and checking.
RUNS, OVERHEAD_S = 4, 0.01

Row = tuple[float, float | None]


@attrs.frozen
class Sleeper(tunefork.Provider):
    """Sleeps for `scale` times what each row, (compile_s, time_us), took."""

    rows: tuple[Row, ...]
    scale: float

    def precompiler(self, problem: tunefork.Problem) -> Callable[[Mapping[str, Any]], Callable[[], bytes | None]]:
        return lambda config: functools.partial(_compile, self.scale * self.rows[config["row"]][0])

    def run(self, problem: tunefork.Problem, feed: tunefork.Feed) -> Iterator[tunefork.Trial]:
        for config in feed:
            time_us = self.rows[config["row"]][1]
            time.sleep(self.scale * _device_s(time_us))
            yield tunefork.Trial(config, "ok" if time_us else "launch_error", time_us)


def _compile(seconds: float) -> bytes:
    time.sleep(seconds)
    return bytes(100_000)


def _device_s(time_us: float | None) -> float:
    return OVERHEAD_S + RUNS * (time_us or 0) / 1e6


@attrs.define
class Start(tunefork.Handler):
    """Finds about when the first compile began."""

    at: float = math.inf

    def trial(self, trial: tunefork.Trial) -> None:
        self.at = min(self.at, time.monotonic() - (trial.compile_s or 0))


def read_rows(path: str) -> list[Row]:
    """One row a config. A config's compile time is its longest, as the other shapes found it in the cache."""
    rows: dict[tuple[str, ...], Row] = {}
    with (gzip.open if path.endswith(".gz") else open)(path, "rt") as file:
        reader = csv.DictReader(file)
        names = [*(reader.fieldnames or ())]
        tunables = [name for name in names[: names.index("status")] if name != "shape"]
        for row in reader:
            key = tuple(row[name] for name in tunables)
            compile_s = max(float(row["compile_s"] or 0), rows.get(key, (0.0,))[0])
            rows[key] = compile_s, float(row["time_us"]) if row["status"] == "ok" else None
    return random.Random(0).sample([*rows.values()], len(rows))


def replay(rows: list[Row], workers: int, scale: float) -> tuple[float, float, float]:
    """The seconds until the first compile, those from then to the result, and the caller's CPU seconds."""
    provider = Ray(Sleeper(tuple(rows), scale), resource=f"one of {_devices(workers)}", compilers=workers)
    called, cpu_s, start = time.monotonic(), time.process_time(), Start()
    settings: dict[str, Any] = {"strategy": "exhaustive", "check": False, "store": False, "handlers": [start]}
    result = tunefork.tune(lambda row: None, space={"row": range(len(rows))}, provider=provider, **settings)
    if len(result.trials) != len(rows) or result.notes:
        raise SystemExit(f"{len(result.trials)} trials for {len(rows)} configs: {result.notes}")
    return start.at - called, time.monotonic() - start.at, time.process_time() - cpu_s


def _devices(workers: int) -> int:
    return math.ceil(workers / WORKERS_PER_DEVICE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("space", help="a recorded space with a compile_s column")
    parser.add_argument("--each", type=int, default=6, help="configs for each worker")
    options = parser.parse_args()
    rows, most = read_rows(options.space), max(WORKERS)
    compiles_s = [compile_s for compile_s, _ in rows]
    print(f"{len(rows)} compiles: mean {sum(compiles_s) / len(rows):.2f} s, longest {max(compiles_s):.1f} s")
    pools = {f"one of {count}": float(count) for count in map(_devices, WORKERS)}
    # Or Ray starts an idle process for each pretended core.
    os.environ.update(RAY_enable_worker_prestart="0", RAY_prestart_worker_first_driver="0")
    with keeping_to_this_host():
        cores = most + _devices(most)
        ray.init("local", num_cpus=cores, resources=pools, include_dashboard=False, logging_level=logging.ERROR)

    print("workers configs  work_s start_s  run_s speed-up  ideal  caller's core")
    for workers in WORKERS:
        some = rows[: options.each * workers]
        start_s, run_s, cpu_s = replay(some, workers, 1.0)
        work_s = sum(compile_s + _device_s(time_us) for compile_s, time_us in some)
        # The same compiles in the same order, with no cost for messages, devices or the final.
        free_at = [0.0] * workers
        for compile_s, _ in some:
            free_at[free_at.index(min(free_at))] += compile_s
        print(
            f"{workers:7} {len(some):7} {work_s:7.1f} {start_s:7.1f} {run_s:6.1f} {work_s / run_s:8.1f} "
            f"{work_s / max(free_at):6.1f} {cpu_s / run_s:14.0%}",
            flush=True,
        )
    _, run_s, cpu_s = replay(some, most, 0.0)
    print(f"no sleeps: {len(some) / run_s:.0f} trials/s, {1000 * cpu_s / len(some):.1f} ms of the caller's CPU each")


if __name__ == "__main__":
    main()
