"""Compiles a random sample of configs for an AMD GPU, with no card, and compares the heuristic with the outcomes.

It exits with 1 if a config that can launch was rejected.
"""

import argparse
import collections
import inspect
import random
import re
import sys
from itertools import islice

import attrs
import triton
from triton.backends.compiler import GPUTarget
from tunefork_amd.architectures import ARCHITECTURES
from tunefork_amd.tiles import Tiling

import tunefork
from tunefork import Device, Space, pow2

OPTIONS = {"matrix_instr_nonkdim": [0, 16, 32], "kpack": [1, 2], "waves_per_eu": [0, 2, 4]}
SPACES = {
    "matmul": Space(
        BM=pow2(16, 256), BN=pow2(32, 256), BK=pow2(32, 128), num_warps=pow2(2, 32), num_stages=[1, 2, 3, 4], **OPTIONS
    ),
    "attention": Space(BM=pow2(32, 256), BN=pow2(16, 128), num_warps=pow2(4, 32), num_stages=[1, 2, 3], **OPTIONS),
}
TYPES = {"bfloat16": "*bf16", "float16": "*fp16", "float32": "*fp32"}


@attrs.frozen
class Compiled:
    lds_bytes: int
    spills: int
    threads: int
    max_threads: int
    matrix_cores: bool


def problem_for(name, arch="gfx942", dtype="bfloat16", space=None):
    """A ready kernel's problem, without arguments."""
    device = Device(
        "cuda", vendor="amd", arch=arch, processors=304, warp_size=64, shared_bytes=ARCHITECTURES[arch].lds_bytes
    )
    kernel = tunefork.lookup(tunefork.KernelSource, name).build(device)
    return tunefork.Problem(
        name=name,
        fn=(jitted := kernel.fn.fn),  # The heuristics around it make only tensor descriptors.
        adapter=tunefork.lookup(tunefork.Adapter, "triton"),
        space=space or SPACES[name],
        device=device,
        parameters=tuple(inspect.signature(jitted.fn).parameters),
        op=kernel.op,
        shape=kernel.shape,
        dtype=dtype,
    )


def compile_config(problem, config):
    """As for aligned tensors under 2 GiB. None if the compiler refuses."""
    tensors = 3 if problem.op == "matmul" else 4
    known = {name: problem.shape[name] for name in ("NK" if problem.op == "matmul" else "D")}
    known |= {name: None for name in problem.parameters if name.startswith("Tiles")}
    known |= {"CAUSAL": True, "TMA": False, "PERSISTENT": False, **config}
    constants = {name: known[name] for name in problem.parameters if name in known}
    signature, hints = {}, {}
    for at, name in enumerate(problem.parameters):
        signature[name] = "constexpr" if name in constants else TYPES[problem.dtype] if at < tensors else "i32"
        if name not in constants:
            hints[at,] = [["tt.divisibility", 16], *[["tt.pointer_range", 32]] * (at < tensors)]
    options = {name: value for name, value in config.items() if name not in constants}
    source = triton.compiler.ASTSource(problem.fn, signature, constants, hints)
    try:
        kernel = triton.compile(source, GPUTarget("hip", problem.device.arch, 64), options)
    except (AssertionError, RuntimeError, ValueError):
        return None
    text = kernel.asm["amdgcn"]
    spills, limit = (int(re.search(rf"\.{key}: +(\d+)", text)[1]) for key in ("vgpr_spill_count", "max_flat_\\w+"))
    return Compiled(kernel.metadata.shared, spills, kernel.metadata.num_warps * 64, limit, "v_mfma" in text)


def outcome(problem, compiled):
    """The two limits are those that Triton checks as it loads a binary."""
    if compiled is None:
        return "does not compile"
    if compiled.threads > compiled.max_threads:
        return "too many threads"
    if compiled.lds_bytes > problem.device.shared_bytes:
        return "too much LDS"
    return "fits, but spills" if compiled.spills else "fits"


def verdict(problem, config):
    heuristic = tunefork.lookup(tunefork.Heuristic, "amd")
    return (
        "rejected" if heuristic.reject(problem, config) else "deferred" if heuristic.defer(problem, config) else "kept"
    )


def report(problem, count, seed):
    """Prints a table, and returns the number of wrong rejections."""
    table, exact, compiled_count, wasteful = collections.defaultdict(collections.Counter), 0, 0, 0
    for config in islice(problem.space.sample(random.Random(seed)), count):
        compiled = compile_config(problem, config)
        tile, found = Tiling.of(problem).tile(config), outcome(problem, compiled)
        table[found][verdict(problem, config)] += 1
        wasteful += found == "fits" and tile.wastes_matrix_cores(config["matrix_instr_nonkdim"])
        if compiled is not None and compiled.threads <= compiled.max_threads:
            compiled_count += 1
            exact += compiled.lds_bytes == tile.lds_bytes
    print(f"\n| {problem.name}, {count} configs | rejected | deferred | kept |\n| --- | --- | --- | --- |")
    for label, row in sorted(table.items()):
        print(f"| {label} | {row['rejected']} | {row['deferred']} | {row['kept']} |")
    print(f"\nThe LDS guess was exact for {exact} of {compiled_count}.")
    print(f"Of those that fit, {wasteful} were deferred for wasting the matrix cores.")
    return sum(row["rejected"] for label, row in table.items() if label.startswith("fits"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=ARCHITECTURES, default="gfx942")
    parser.add_argument("--dtype", choices=TYPES, default="bfloat16")
    parser.add_argument("--matmul", type=int, default=120, help="how many configs")
    parser.add_argument("--attention", type=int, default=30, help="how many configs")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    print(f"Triton {triton.__version__}, {given.arch}, {given.dtype}")
    counts = {name: count for name in SPACES if (count := getattr(given, name))}
    wrong = sum(report(problem_for(name, given.arch, given.dtype), counts[name], given.seed) for name in counts)
    sys.exit(f"{wrong} configs that fit were rejected" if wrong else 0)


if __name__ == "__main__":
    main()
