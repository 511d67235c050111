"""`tunefork tune` tunes one target, at one shape or in a sweep."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Sequence
from typing import Any

import click

from .._errors import TuneforkError
from .._model.contracts import Handler
from .._model.result import Result
from .._plugins import defaults
from .._run.inputs import outputs_of
from .._run.targets import build_kernel
from .._run.tune import tune as tune_once
from .._spelling import parse_pairs, read_value
from .._system.files import refuse_overwriting
from .._text import render_lines
from .._tools.sweep.files import shape_files
from .._tools.sweep.results import Sweep
from .._tools.sweep.run import sweep
from .._tools.sweep.shapes import read_rows, read_shapes, read_workload
from ._options import given_settings, search_flags
from ._stdout import stdout_to_stderr
from ._sweep import cover_lines, sweep_lines


class _Keep(Handler):
    """Holds on to the results, however the run ends."""

    def __init__(self) -> None:
        self.results: list[Result] = []

    def finish(self, result: Result) -> None:
        self.results.append(result)


@click.command()
@click.argument("target")
@click.option(
    "--shape", "shapes", metavar="M=512,N=...", multiple=True, help="Sizes. To sweep: M=16..4096, M=8,24, or a file."
)
@click.option("--cover", type=int, metavar="COUNT", help="In a sweep, pick so many configs, and store their rule.")
@click.option("--dtype", metavar="NAME", help="The element type, such as bf16, fp16 or fp32.")
@click.option("--default", metavar="KEY=VALUE,...", help="The config to beat.")
@click.option("--outputs", metavar="NAME,...", help="The arguments to check. By default, all that are written.")
@search_flags
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout, and all else on stderr.")
def tune(
    target: str,
    shapes: tuple[str, ...],
    cover: int | None,
    default: str | None,
    outputs: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Tune TARGET and print the winner.

    TARGET is a ready kernel (matmul, splitk_matmul, attention, rmsnorm, fused_moe), a tunefork.Kernel in a file
    (file.py:name), or a recorded space (CSV, T4 or a Kernel Tuner cache). `tunefork plugins` lists the names that
    options take.
    """
    keep, settings = _Keep(), given_settings(flags)
    wanted: Sequence[dict[str, int] | None] = read_shapes(shapes) if shapes else [None]
    sweeping, named = len(wanted) > 1 or cover is not None, settings.pop("handlers", ())
    refuse_overwriting(outputs_of(named), shape_files(shapes))
    handlers = [defaults.PROGRESS, *named]
    if not (named or as_json or sweeping):
        handlers.append(defaults.TABLE)
    settings.update(
        handlers=[keep, *dict.fromkeys(handlers)],
        default=None if default is None else {k: read_value(v) for k, v in parse_pairs(default).items()},
        outputs=None if outputs is None else [name.strip() for name in outputs.split(",")],
    )
    done = None
    try:
        with stdout_to_stderr() if as_json else contextlib.nullcontext():
            if sweeping:
                done = sweep(target, [shape or {} for shape in wanted], cover=cover, **settings)
            else:
                kernel, _ = build_kernel(target, settings.get("provider"))
                tune_once(kernel, shape=wanted[0] and read_workload(read_rows(wanted[0]), kernel).shapes[0], **settings)
    except KeyboardInterrupt:
        if not keep.results:
            raise
        if not any(result.ranked for result in keep.results):
            raise TuneforkError("interrupted before any config was usable") from None
    finally:
        if keep.results:
            done = done or Sweep(tuple(keep.results))
            if as_json:
                click.echo(json.dumps((done if sweeping else done.results[0]).to_dict(), allow_nan=False))
            elif sweeping and (lines := cover_lines(done) if named else sweep_lines(done)):
                click.echo(render_lines(lines, sys.stdout))
    if done and any(map(_failed, done.results)):
        raise click.exceptions.Exit(1)


def _failed(result: Result) -> bool:
    """A shape of a sweep that Ctrl-C cut short has not failed, even with no winner."""
    if result.stopped == "error":
        return True
    return not result.ranked and result.stopped != "interrupted"
