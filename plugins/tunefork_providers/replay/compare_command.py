"""`tunefork compare`: how fast strategies close in on the true best of recorded spaces."""

from __future__ import annotations

import itertools
import json
import math
import statistics
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import click

import tunefork
from tunefork import Strategy, TuningError, UsageError, kit

from .provider import Replay

_MARKS = (5, 10, 25, 50, 100, 200, 500, 1000)

Curves = Mapping[str, Sequence[float]]


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--strategy", "strategies", multiple=True, help="It may be repeated.  [default: all but auto and exhaustive]"
)
@click.option("--heuristic", "heuristics", multiple=True, help="Use only these, or 'none'.")
@click.option("--max-trials", type=click.IntRange(1, 100_000), default=50, show_default=True)
@click.option("--seeds", type=click.IntRange(1), default=10, show_default=True, help="Runs on each shape.")
@click.option("--width", type=click.IntRange(1), default=1, show_default=True, help="Trials pending at once.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw the curves, in a .png or .svg file."
)
@click.option("--json", "as_json", is_flag=True, help="Print the whole curves as one JSON object.")
def compare(
    files: Sequence[Path],
    strategies: Sequence[str],
    heuristics: Sequence[str],
    max_trials: int,
    seeds: int,
    width: int,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Replay strategies on every shape of the recorded spaces in FILES: CSV, T4, or Kernel Tuner's caches.

    A score is the true best time over the best found after so many trials, as a mean over shapes and seeds.
    """
    names = strategies or [name for name in tunefork.installed(Strategy) if name not in ("auto", "exhaustive")]
    for name in names:
        tunefork.lookup(Strategy, name)
    if plot is not None and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir()):
        raise UsageError(f"--plot takes a .png, .svg or .pdf file in a folder that exists, not {plot}")
    chosen = [name for name in heuristics if name != "none"] if heuristics else None
    settings = {"heuristics": chosen, "max_trials": max_trials, "provider": Replay(width=width), "store": False}
    runs = {}
    for path in files:
        runs[str(path)] = {name: list(_runs(path, name, seeds, settings)) for name in names}
    if len(runs) > 1:
        runs["all"] = {name: [run for each in runs.values() for run in each[name]] for name in names}
    curves = {}
    for title, by_strategy in runs.items():
        curves[title] = {name: _mean(by_strategy[name], max_trials) for name in names}
    if as_json:
        click.echo(json.dumps({"version": 1, "seeds": seeds, "scores": curves}, allow_nan=False))
    else:
        click.echo(kit.render_lines(_table(curves, max_trials), sys.stdout))
    if plot is not None:
        _draw(curves, plot)


def _runs(path: Path, strategy: str, seeds: int, settings: Mapping[str, object]) -> Iterator[list[float]]:
    click.echo(kit.printable(f"replaying {strategy} on {path}"), err=True)
    recording = kit.read_recording(path)
    kernel = kit.recorded_kernel(recording)
    for shape, seed in itertools.product(recording.shapes, range(seeds)):
        best_us = min(trial.time_us or math.inf for trial in recording.trials(shape).values())
        if best_us == math.inf:
            raise UsageError(f"{path} has no config that works at {shape}")
        try:
            trials = tunefork.tune(kernel, shape=shape, strategy=strategy, seed=seed, **settings).trials  # type: ignore[arg-type]
        except TuningError as error:
            trials = error.trials
        scores = (best_us / (trial.time_us or math.inf) for trial in trials if trial.status != "rejected")
        yield list(itertools.accumulate(scores, max)) or [0.0]


def _mean(runs: Sequence[Sequence[float]], length: int) -> list[float]:
    """A run that ended early keeps its last score."""
    return [statistics.fmean(run[min(at, len(run) - 1)] for run in runs) for at in range(length)]


def _table(curves: Mapping[str, Curves], length: int) -> list[str]:
    marks = [*(mark for mark in _MARKS if mark < length), length]
    rows = [["space", "strategy", *(f"at {mark}" for mark in marks)]]
    for title, by_strategy in curves.items():
        rows += [[title, name, *(f"{curve[mark - 1]:.3f}" for mark in marks)] for name, curve in by_strategy.items()]
    return kit.table_lines(rows, left=2)


def _draw(curves: Mapping[str, Curves], path: Path) -> None:
    from matplotlib.figure import Figure

    across = min(3, len(curves))
    down = math.ceil(len(curves) / across)
    figure = Figure(figsize=(4.5 * across, 3.4 * down), layout="constrained")
    for index, (title, by_strategy) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(down, across, index, xlabel="trials", ylabel="true best / best found")
        lines = [axes.plot(range(1, len(curve) + 1), curve)[0] for curve in by_strategy.values()]
        axes.set_title(kit.printable(Path(title).name), parse_math=False)
        axes.set_ylim(top=1.01)
        axes.grid(alpha=0.3)
        for text in axes.legend(lines, list(by_strategy), loc="lower right").get_texts():
            text.set_parse_math(False)
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise tunefork.TuneforkError(f"cannot write {path}: {error.strerror}") from None
