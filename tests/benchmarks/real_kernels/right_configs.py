"""Whether tunefork bars a right config in fla, Liger or the ready kernels. It needs a GPU.

    pip install fla-core==0.6.2
    pip install --no-deps --target libs liger-kernel==0.8.7
    python tests/benchmarks/real_kernels/right_configs.py --liger libs [--only NAME ...] [--jobs N] [--limit-s 300]

Each workload of `right_workloads.py` runs in a fresh process with an empty store, and is printed as it ends. The
libraries' configs are judged by vote, and the ready kernels' by their references. All are presumed right, so look into
each that is barred: the library may have a fault. The exit code is 1 if a config is wrong, unstable or crashes, or if a
workload fails, is cut short, tunes nothing or has a search with no usable config.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import attrs
import right_workloads

BARRED = ("wrong", "unstable", "crash")
UNUSABLE = ("compile_error", "launch_error", "timeout")
MAX_STDERR_LINES = 60


@attrs.frozen
class Outcome:
    """What one workload's process left behind."""

    name: str
    searches: list[dict]
    """The results, as JSON data."""
    problem: str | None
    stderr: str = ""
    elapsed_s: float = 0.0


def run_workload(name, folder, environment, deadline):
    started = time.monotonic()
    if started >= deadline:
        return Outcome(name, [], "was not started within the limit")
    out_path, err_path = folder / f"{name}.jsonl", folder / f"{name}.log"
    command = [sys.executable, right_workloads.__file__, name]
    with (
        tempfile.TemporaryDirectory() as store,
        out_path.open("w") as out,
        err_path.open("w") as err,
        subprocess.Popen(command, env={**environment, "TUNEFORK_STORE": store}, stdout=out, stderr=err) as child,
    ):
        try:
            problem = f"ended with status {child.returncode}" if child.wait(deadline - started) else None
        except subprocess.TimeoutExpired:
            child.kill()  # tunefork's workers do not outlive it.
            child.wait()
            problem = "was cut at the limit"
    searches = list(read_searches(out_path))
    if not searches and problem is None:
        problem = "tuned nothing"
    if problem is None and any(search["best"] is None for search in searches):
        problem = "has a search with no usable config"
    return Outcome(name, searches, problem, err_path.read_text(errors="replace"), time.monotonic() - started)


def read_searches(path):
    """A library may print too, and a cut may leave half a line."""
    for line in path.read_text(errors="replace").splitlines():
        with contextlib.suppress(ValueError):
            if isinstance(data := json.loads(line), dict) and "trials" in data:
                yield data


def trials_of(searches, statuses):
    return [trial for search in searches for trial in search["trials"] if trial["status"] in statuses]


def print_search(search):
    counts = collections.Counter(trial["status"] for trial in search["trials"])
    statuses = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    print(
        f"  {search['name']} {search['dtype'] or ''}: {len(search['trials'])} configs ({statuses}), "
        f"checked={search['checked']}, left_out={search['left_out']}"
    )
    for note in search["notes"]:
        print(f"    note: {note}")
    for trial in trials_of([search], BARRED):
        print(f"    {trial['status'].upper()} {trial['config']}")
        print(textwrap.indent(trial["error"] or "", " " * 6))
    causes = ((trial["status"], (trial["error"] or "").partition("\n")[0]) for trial in trials_of([search], UNUSABLE))
    for (status, cause), count in collections.Counter(causes).most_common(2):
        print(f"    {count} {status}: {cause}")


def print_outcome(outcome):
    print(f"{outcome.name}: {outcome.problem or 'done'}, {outcome.elapsed_s:.0f} s")
    for search in outcome.searches:
        print_search(search)
    for line in outcome.stderr.splitlines()[-MAX_STDERR_LINES:]:
        print(f"  stderr: {line}")
    print(flush=True)


def print_summary(outcomes):
    row = "{:<18}{:>9}{:>9}{:>8}{:>11}{:>10}  {}".format
    print(row("workload", "searches", "configs", "barred", "unchecked", "left out", ""))
    for outcome in outcomes:
        searches = outcome.searches
        configs = sum(len(search["trials"]) for search in searches)
        unchecked = sum(search["checked"] is None for search in searches)
        left_out = sum(len(search["left_out"]) for search in searches)
        barred = len(trials_of(searches, BARRED))
        print(row(outcome.name, len(searches), configs, barred, unchecked, left_out, outcome.problem or ""))


def main():
    names = list(right_workloads.WORKLOADS)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--liger", type=Path, help="the folder that holds liger_kernel, if that is not installed")
    parser.add_argument("--only", nargs="+", action="extend", metavar="NAME", help=f"the starts of: {', '.join(names)}")
    parser.add_argument("--jobs", type=int, default=5, help="workloads at a time (default: %(default)s)")
    parser.add_argument("--limit-s", type=float, default=300, help="for the whole run (default: %(default)s)")
    parser.add_argument("--keep", type=Path, help="a folder for each workload's results as JSON, and its stderr")
    options = parser.parse_args()
    if unknown := [start for start in options.only or () if not any(name.startswith(start) for name in names)]:
        parser.error(f"no workload starts with {unknown[0]!r}: choose from {', '.join(names)}")
    if options.liger and not (options.liger / "liger_kernel").is_dir():
        parser.error(f"{options.liger} has no folder liger_kernel")
    if options.only:
        names = [name for name in names if name.startswith(tuple(options.only))]
    paths = [options.liger and str(options.liger.resolve()), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}

    deadline = time.monotonic() + options.limit_s
    with tempfile.TemporaryDirectory() as temporary, concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        futures = [pool.submit(run_workload, name, folder, environment, deadline) for name in names]
        try:
            for future in concurrent.futures.as_completed(futures):
                print_outcome(future.result())
        finally:  # After Ctrl-C, no further workload starts.
            pool.shutdown(cancel_futures=True)
    outcomes = [future.result() for future in futures]
    print_summary(outcomes)
    return any(outcome.problem or trials_of(outcome.searches, BARRED) for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
