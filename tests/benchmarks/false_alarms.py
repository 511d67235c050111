"""Counts the configs of the ready kernels, all of them correct, that are called wrong or unstable. It needs a GPU.

    python tests/benchmarks/false_alarms.py [--budget 6s] [--vote]

Each kernel is searched at random, at its default shape, in each dtype. The exit code is 1 if there is any alarm.
"""

import argparse
import collections
import itertools
import sys

import attrs

import tunefork


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--budget", default="6s", help="for each kernel and dtype")
    parser.add_argument("--vote", action="store_true", help="check by vote, not against the reference")
    options = parser.parse_args()
    device = tunefork.lookup(tunefork.Provider, "cuda").find_device(None)
    print(device.name)
    alarms = []
    for name, dtype in itertools.product(("matmul", "splitk_matmul", "attention", "rmsnorm"), ("fp16", "bf16", "fp32")):
        kernel = tunefork.lookup(tunefork.KernelSource, name).build(device)
        if options.vote:
            kernel = attrs.evolve(kernel, reference=None)
        result = tunefork.tune(kernel, dtype=dtype, strategy="random", budget=options.budget, store=False)
        counts = collections.Counter(trial.status for trial in result.trials)
        print(f"{name:<14} {dtype} by {result.checked}: {dict(counts)}", flush=True)
        alarms += [(name, dtype, trial) for trial in result.trials if trial.status in ("wrong", "unstable", "crash")]
    for name, dtype, trial in alarms[:10]:
        print(name, dtype, trial.config, trial.status, trial.error)
    print(f"{len(alarms)} alarms")
    sys.exit(bool(alarms))


if __name__ == "__main__":
    main()
