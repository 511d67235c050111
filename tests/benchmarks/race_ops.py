"""The manual's two ops, tuned cold: by tunefork, with one compile at a time, and by a loop over do_bench."""

import importlib
import sys
import tempfile
from pathlib import Path

import torch
import triton
from neutral import in_fresh_process, interleaved_us, stopwatch

import tunefork

OPS = {"decode": "decode", "layernorm": "backward"}


def load(name):
    sys.path.append(str(Path(__file__).parents[1]))
    sys.path.append(folder := tempfile.mkdtemp())
    importlib.import_module("support.pages").examples("docs/write/ops.md", "python", Path(folder))
    module = importlib.import_module(name)
    torch.manual_seed(0)
    args = module.arguments()
    return module, getattr(module, OPS[name]), args, module.space.for_call({"x": args[0]})


def by_tunefork(name, provider):
    module, op, args, space = load(name)
    seconds = stopwatch()
    result = tunefork.tune(op, args, space=space, reference=module.reference, provider=provider)
    assert result.checked == "reference"
    return seconds(), dict(result.best.config), len(result.trials)


def by_loop(name):
    _, op, args, space = load(name)
    seconds = stopwatch()
    times = {each: triton.testing.do_bench(lambda each=each: op(*args, **each), return_mode="median") for each in space}
    return seconds(), dict(min(times, key=times.get)), len(times)


def times_us(name, configs):
    _, op, args, _ = load(name)
    return interleaved_us([lambda each=each: op(*args, **each) for each in configs], 200)


def race(options):
    cores = options.cores[0]
    for name in OPS:
        runs = {"tunefork": in_fresh_process(by_tunefork, name, None, cores=cores)}
        if options.peers:
            runs["one compile at a time"] = in_fresh_process(by_tunefork, name, "cuda:workers=1", cores=cores)
            runs["do_bench loop"] = in_fresh_process(by_loop, name, cores=cores)
        winners_us = in_fresh_process(times_us, name, [config for _, config, _ in runs.values()])
        for (who, (seconds, config, tried)), time_us in zip(runs.items(), winners_us, strict=True):
            ratio = seconds / runs["tunefork"][0]
            yield f"{name}, {who}: {tried} configs in {seconds:.1f} s ({ratio:.1f}x), {time_us:.1f} us with {config}"
