"""Scores a cover and its dispatch rule at sizes that the sweep never saw, by asking mode `frozen` for a config.

    python tests/benchmarks/search/dispatch_rule.py FILE [--size M] [--cover 6] [--max-trials 100] [--seeds 3]
    python tests/benchmarks/search/dispatch_rule.py matmul --swept 16..4096 --unseen 24,48,96,160,320,600,1100,3000

A loss is the time of the rule's config over the best time, less 1.

A recorded space needs no GPU. Of its shapes that differ only in --size, some are left out, in three ways. Any other
target really runs. Each unseen size then gets a search of its own, whose winner is timed beside the rule's config.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import attrs

import tunefork
from tunefork._model.space import space_at
from tunefork._plugins.selection import pick_adapter
from tunefork._run.targets import build_kernel, make_call
from tunefork._tools.sweep.shapes import read_shapes
from tunefork.kit import read_recording, recorded_kernel


@attrs.frozen
class Replayed(tunefork.Provider):
    """Replays a recording for a function, and claims to be its device, so that the function can tune itself there."""

    path: Path

    def find_device(self, place):
        return tunefork.Device("recorded", self.path.name)

    def place_for(self, device):
        return "cpu"

    def run(self, problem, feed):
        return tunefork.lookup(tunefork.Provider, f"replay:path='{self.path}'").run(problem, feed)


def stand_in(*sizes, **config):
    """A recording has no function, so this one takes its sizes."""


def ruled(kernel, place, swept, unseen, cover, **settings):
    """The config that mode frozen gives each unseen shape, with only a sweep of the others in its store."""
    with tempfile.TemporaryDirectory() as store:
        done = tunefork.sweep(kernel, swept, cover=cover, store=store, **settings)
        for shape in unseen:
            sizes, _, args = make_call(kernel, shape, None, place)
            frozen = {"mode": "frozen", "store": store, "provider": settings.get("provider")}
            tuned = tunefork.autotune(space_at(kernel.space, sizes), **frozen)(kernel.fn)
            tuner = pick_adapter(tuned).tuner(tuned)
            choice = tuner.guess(tuner.describe(args, {}, kernel.grid))
            assert (choice.origin, choice.config in done.cover.configs) == ("nearest", True), "no rule was followed"
            yield choice.config


def splits(line, size):
    """Ways to leave shapes out. Each is a list of sweeps, given by the shapes that they never see."""
    inner = line[1:-1]
    return {
        "a sweep of the powers of two": [[shape for shape in inner if shape[size] & (shape[size] - 1)]],
        "each size left out in turn": [[shape] for shape in inner],
        "every other size left out": [inner[0::2], inner[1::2]],
    }


def replay(path, options, settings):
    recording, lines, size = read_recording(path), defaultdict(list), options.size
    for shape in sorted(recording.shapes, key=lambda shape: shape[size]):
        lines[tuple(value for name, value in shape.items() if name != size)].append(shape)
    if len(line := max(lines.values(), key=len)) < 3:
        raise SystemExit(f"{path} has no three shapes that differ only in {size}")
    arguments = {"fn": stand_in, "make_args": lambda shape, dtype, place: tuple(shape.values()), "device": None}
    kernel = attrs.evolve(recorded_kernel(recording), **arguments)
    for label, sweeps in splits(line, size).items():
        losses = defaultdict(list)
        for unseen, seed in ((unseen, seed) for unseen in sweeps if unseen for seed in range(options.seeds)):
            swept = [shape for shape in line if shape not in unseen]
            configs = ruled(kernel, "cpu", swept, unseen, options.cover, provider=Replayed(path), seed=seed, **settings)
            for shape, config in zip(unseen, configs, strict=True):
                times_us = {each: trial.time_us for each, trial in recording.trials(shape).items() if trial.time_us}
                losses[shape[size]].append(times_us[config] / min(times_us.values()) - 1)
        show(label, losses)


def measure(options, settings):
    kernel, device = build_kernel(options.target, None)
    swept, unseen = (read_shapes(f"{options.size}={sizes}") for sizes in (options.swept, options.unseen))
    losses = defaultdict(list)
    for seed in range(options.seeds):
        configs = ruled(kernel, device.place, swept, unseen, options.cover, seed=seed, **settings)
        for shape, config in zip(unseen, list(configs), strict=True):
            best = tunefork.tune(kernel, shape=shape, default=config, store=False, seed=seed, **settings).best.config
            pair = tunefork.tune(kernel, shape=shape, space=[best, config], default=config, store=False)
            assert pair.baseline.config == config, f"the rule's config fails at {shape}"
            losses[shape[options.size]].append(pair.speedup - 1)
    show(f"{kernel.name} on {device.name}", losses)


def show(label, losses):
    means = {size: statistics.fmean(each) for size, each in sorted(losses.items())}
    if means:
        each = ", ".join(f"{size}: {loss:.1%}" for size, loss in means.items())
        print(f"{label}: {statistics.fmean(means.values()):.1%} on average\n    {each}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", help="a recorded space, a ready kernel, or file.py:name")
    parser.add_argument("--size", default="M", help="the size that counts tokens")
    parser.add_argument("--swept", default="16..4096")
    parser.add_argument("--unseen", default="24,48,96,160,192,320,384,600,768,1100,1536,3000")
    parser.add_argument("--cover", type=int, default=6)
    parser.add_argument("--max-trials", type=int, help="for each shape; by default the strategy decides")
    parser.add_argument("--strategy", default="auto")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--no-heuristics", action="store_true", help="as for a kernel that no estimate covers")
    options = parser.parse_args()
    settings = {"max_trials": options.max_trials, "strategy": options.strategy}
    if options.no_heuristics:
        settings["heuristics"] = []
    if Path(options.target).is_file() and not options.target.endswith(".py"):
        replay(Path(options.target), options, settings)
    else:
        measure(options, settings)


if __name__ == "__main__":
    main()
