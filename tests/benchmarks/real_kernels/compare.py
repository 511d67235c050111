"""Whether tunefork's compile workers build the binary that Triton builds alone, on real kernels. It needs no GPU.

    pip install fla-core==0.6.2
    pip install --no-deps --target libs liger-kernel==0.8.7
    pip download --no-deps --dest libs vllm==0.36.0 sglang==1.0.1
    unzip -q 'libs/*.whl' '*.py' -d libs
    python tests/benchmarks/real_kernels/compare.py --liger libs --vllm libs --sglang libs [--only RE] [--keep FOLDER]

Each kernel gets one call, which is built for sm_90 twice, with an empty cache each time: by Triton alone, and through a
compile worker. It passes if nothing falls back to this process, Triton alone then finds the worker's binary under its
own key, and the cubin and the PTX are equal byte for byte. The exit status is 1 if any kernel fails.
"""

import argparse
import collections
import contextlib
import itertools
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import stubs
import triton
from alone import Refused, TritonAlone, last_line
from capture import capturing, layers
from invented import invented_calls
from triton.tools.tensor_descriptor import TensorDescriptor
from workloads import WORKLOADS

MIN_KERNELS = 200
OUTCOMES = ("same", "fell back", "failed", "not found", "differs")


def through_tunefork(call):
    """Compile the call in a worker, as a search does. Raises if the call cannot be sent to one."""
    from support.card.compiling import compiler

    # Tensors must be among the problem's arguments, which `compiler` takes by position.
    movable = call.kwargs.keys() - {"num_warps", "num_stages", "num_ctas"}
    moved = [*itertools.takewhile(movable.__contains__, call.jitted.arg_names[len(call.args) :])]
    config = {name: value for name, value in {**call.kwargs, **call.config}.items() if name not in moved}
    with compiler(call.kernel, (*call.args, *(call.kwargs[name] for name in moved))) as compile_config:
        compile_config(**config)


def collect(library):
    """One call for each of a library's kernels: its first real launch, or else an invented one."""
    launches = []
    with capturing(launches):
        for name, work in WORKLOADS[library]():
            try:
                work()
            except Exception as error:
                print(f"The workload {name} stopped: {last_line(error)}")
    calls = {}
    for call in (*launches, *invented_calls(library)):
        calls.setdefault(call.name, call)
    return list(calls.values())


def traits(call):
    """What makes the call hard to reproduce in another process."""
    kinds = {
        "a dtype": triton.language.dtype,
        "a jitted function": triton.JITFunction,
        "a tuple": tuple,
        "a tensor descriptor": TensorDescriptor,
    }
    values = (*call.args, *call.final_kwargs.values())
    found = [trait for trait, kind in kinds.items() if any(isinstance(value, kind) for value in values)]
    if any(isinstance(layer, triton.runtime.Heuristics) for layer in layers(call.kernel)):
        found.append("heuristics")
    return found


class Assemblies:
    """Counts the times that this process has ptxas assemble a kernel, which is a worker's job."""

    def __init__(self):
        self.count = 0
        sys.addaudithook(self._notice)

    def _notice(self, event, details):
        if event == "subprocess.Popen" and "ptxas" in str(details[0]) and "-o" in details[1]:
            self.count += 1


def judge(call, expected, alone, assemblies, scratch):
    """The outcome, and the reason for any but `same`."""
    os.environ["TRITON_CACHE_DIR"] = str(cache := scratch / "tunefork")
    assemblies.count = 0
    try:
        through_tunefork(call)
    except AssertionError:
        return "fell back", "it cannot be sent to a worker"
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}".partition("\n")[0][:200]
    if assemblies.count:
        return "fell back", "ptxas ran in the caller's process"
    found = alone.build(call, cache)
    if not found.cached:
        return "not found", "Triton alone compiled it again"
    parts = [part for part in ("cubin", "ptx") if getattr(found, part) != getattr(expected, part)]
    if not parts:
        return "same", None
    again = alone.build(call, scratch / "again")
    repeats = (again.cubin, again.ptx) == (expected.cubin, expected.ptx)
    reason = f"in {' and '.join(parts)}; two builds by Triton alone {'agree' if repeats else 'differ too'}"
    if "ptx" in parts:
        reason += f"; the instructions {'agree' if instructions(found) == instructions(expected) else 'differ'}"
        lines = itertools.zip_longest(expected.ptx.splitlines(), found.ptx.splitlines(), fillvalue="")
        reason += next((f"\n    alone:    {one}\n    tunefork: {other}" for one, other in lines if one != other), "")
    return "differs", reason


def instructions(build):
    """The PTX without comments, source locations and debug sections."""
    lines = (line.partition("//")[0].strip() for line in build.ptx.partition("\t.file")[0].splitlines())
    return [line for line in lines if line and not line.startswith((".loc\t", "$L__tmp"))]


def stage_times_us(build, cache):
    """A kept binary comes with the times of the compile that made it."""
    file = cache / "stages_us.json"
    if not build.cached:
        file.write_text(json.dumps(build.stages_us))
    return json.loads(file.read_text()) if file.exists() else {}


def report(counts, seen, stages_us):
    columns = ("kernels", "launched", "invented", *OUTCOMES, "left out")
    print(f"\nTriton {triton.__version__}, sm_90\n{'':14}", *(f"{column:>9}" for column in columns))
    for library, count in {**counts, "all": sum(counts.values(), collections.Counter())}.items():
        print(f"{library:14}", *(f"{count[column]:9}" for column in columns))
    print("Kernels with", ", ".join(f"{trait}: {count}" for trait, count in seen.items()) or "no awkward argument")
    total_us = stages_us.total()
    shares = ", ".join(f"{stage} {time_us / total_us:.0%}" for stage, time_us in stages_us.items())
    print(f"Triton alone compiles for {total_us / 1e6:.0f} s: {shares}")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for option, package in (("liger", "liger_kernel"), ("vllm", "vllm"), ("sglang", "sglang")):
        parser.add_argument(f"--{option}", type=Path, required=True, help=f"the folder that holds {package}/")
    parser.add_argument("--only", default="", metavar="REGEX", help="a filter on each kernel's module and name")
    parser.add_argument(
        "--keep",
        type=Path,
        metavar="FOLDER",
        help="keeps Triton's own binaries for later runs; empty it if the libraries move, as binaries hold their paths",
    )
    return parser.parse_args()


def main():
    options = parse_arguments()
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    stubs.prepare(options.liger.resolve(), options.vllm.resolve(), options.sglang.resolve())
    calls = {call: library for library in WORKLOADS for call in collect(library)}
    for call in calls:
        # A kernel's key can depend on which functions were hashed before it. Settle that before the processes part.
        with contextlib.suppress(Exception):
            _ = call.jitted.cache_key
    calls = {call: library for call, library in calls.items() if re.search(options.only, call.name)}
    counts = {library: collections.Counter() for library in WORKLOADS}
    seen, stages_us, assemblies = collections.Counter(), collections.Counter(), Assemblies()
    with contextlib.closing(TritonAlone(calls)) as alone:
        for call, library in calls.items():
            with tempfile.TemporaryDirectory() as scratch:
                cache = (options.keep or Path(scratch)).resolve() / call.name
                try:
                    expected = alone.build(call, cache)
                except Refused as error:
                    counts[library]["left out"] += 1
                    if options.only or not call.invented:
                        print(f"left out, as Triton refuses the call: {call.name}: {error}", flush=True)
                    continue
                stages_us.update(stage_times_us(expected, cache))
                outcome, reason = judge(call, expected, alone, assemblies, Path(scratch))
            counts[library].update(["kernels", "invented" if call.invented else "launched", outcome])
            seen.update(traits(call))
            if reason is not None:
                print(f"{outcome}: {call.name}: {reason}", flush=True)
    report(counts, seen, stages_us)
    total = sum(counts.values(), collections.Counter())
    if total["kernels"] < (least := 1 if options.only else MIN_KERNELS):
        sys.exit(f"Only {total['kernels']} kernels were built, and at least {least} must be.")
    sys.exit(total["same"] != total["kernels"])


if __name__ == "__main__":
    main()
