"""Races tunefork against its peers. It needs a GPU, fla-core 0.6.2, helion 1.5.0 and optuna, and about two hours.

    python tests/benchmarks/race.py [RACE...] [--cores 16 2] [--repeats 2] [--no-peers] [--libraries libs]

`plain` and `programs` need the libraries of real_kernels/plain_launches.py. Each `contrib/` race needs its package, and
that of CUDA C++ also Kernel Tuner 1.5. A race that fails does not stop the others.

Each contender runs in a fresh process with empty caches and store. Its clock starts once the libraries are imported and
the tensors exist, so tunefork's worker start-up and every check are inside it. Winners are then timed in turns, by a
timer that belongs to neither side. Peers other than Optuna run once, on all cores.
"""

import argparse
import os
import subprocess
import sys
import traceback
from pathlib import Path

import libraries
import race_lists
import race_ops
import race_ready
import race_search
import race_start
import torch
import triton
from kernels import LISTS
from neutral import in_fresh_process

HERE = Path(__file__).resolve().parent


def printed_by(script, *arguments):
    with subprocess.Popen([sys.executable, "-u", script, *arguments], stdout=subprocess.PIPE, text=True) as child:
        yield from map(str.rstrip, child.stdout)
    if child.returncode:
        raise RuntimeError(f"{script} ended with {child.returncode}")


def plain(options):
    for flags in ([], ["--widen"]):
        yield from printed_by(HERE / "real_kernels/plain_launches.py", options.libraries, *flags)


def programs(options):
    return printed_by(HERE / "real_kernels/whole_programs.py", options.libraries)


def of_package(name):
    script = HERE.parents[1] / "contrib" / name / "benchmarks/race.py"
    return lambda options: printed_by(script, *([] if options.peers else ["--skip-peer"]))


RACES = {
    "cold": race_lists.cold,
    "warm": race_lists.warm,
    "fla": libraries.race,
    "background": race_start.background,
    "serving": race_start.serving,
    "ops": race_ops.race,
    "search": race_search.race,
    "helion": race_ready.against_helion,
    "shapes": race_ready.over_shapes,
    "plain": plain,
    "programs": programs,
    **{f"contrib/{name}": of_package(name) for name in ("cuda", "helion", "tilelang")},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("races", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--cores", nargs="+", type=int, default=[len(os.sched_getaffinity(0)), 2], help="to run on")
    parser.add_argument("--repeats", type=int, default=2, help="of the short runs, on the first count of cores")
    parser.add_argument("--lists", nargs="+", choices=LISTS, default=list(LISTS), help="for the cold race")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--libraries", default="libs", help="the folder that holds Liger, vLLM and SGLang")
    parser.add_argument("--patience", type=float, default=60, help="seconds after which a peer's search is stopped")
    options = parser.parse_args()
    if unknown := set(options.races) - set(RACES):
        parser.error(f"no race is called {unknown.pop()}")
    options.runs = [options.cores[0]] * options.repeats + options.cores[1:]

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}", flush=True)
    in_fresh_process(race_lists.page_in)
    failed = False
    for name in options.races:
        try:
            for line in RACES[name](options):
                print(f"[{name}] {line}", flush=True)
        except Exception:  # The other races are worth their time too.
            traceback.print_exc()
            failed = True
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
