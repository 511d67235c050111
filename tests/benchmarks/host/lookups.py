"""The time to find a stored result among 100 records and among 100,000, all of one kernel. It needs no GPU.

    python tests/benchmarks/host/lookups.py

The records are copies of a real one under other keys. A lookup is a whole call of `tunefork.tune`.
"""

import json
import random
import statistics
import tempfile
import time
from pathlib import Path

import attrs

import tunefork
from tunefork._store.folders import KeyFolder
from tunefork._store.keys import Key


def square(n, how):
    return n * n if how == "multiply" else n**2


def tune(store, n):
    return tunefork.tune(square, (n,), space={"how": ["multiply", "power"]}, store=store)


def fill(store, count):
    tune(store, 0)
    files = {path.name: json.loads(path.read_text()) for path in store.rglob("*.json")}
    first = Key.from_json(files["key.json"]["key"])
    for n in range(1, count):
        key_folder = KeyFolder(store, attrs.evolve(first, call={"n": n}))
        key_folder.path.mkdir()
        for name, data in files.items():
            (key_folder.path / name).write_text(json.dumps({**data, "key": key_folder.key.to_json()}))


def main():
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        times_ms = {100: [], 100_000: []}
        for count in times_ms:
            fill(Path(folder, str(count)), count)
        for _ in range(1000):
            for count, times in times_ms.items():
                store, n, started = Path(folder, str(count)), rng.randrange(count), time.perf_counter()
                assert tune(store, n).reused == 2
                times.append(1000 * (time.perf_counter() - started))
    for count, times in times_ms.items():
        print(f"{count:>7,} records: median {statistics.median(times):.3f} ms")


if __name__ == "__main__":
    main()
