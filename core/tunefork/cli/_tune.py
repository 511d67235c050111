"""`tunefork tune`."""

from __future__ import annotations

import contextlib
import json
from typing import Any

import click

from .. import _tune
from .._contracts import Handler
from .._errors import Interrupted, TuneforkError
from .._options import parse_pairs, read_value
from .._result import Result
from ._stdout import stdout_to_stderr

_SPELLING = "NAME[:KEY=VALUE,...]"


class _Keep(Handler):
    """Holds on to the result, however the run ends."""

    result: Result | None = None

    def finish(self, result: Result) -> None:
        self.result = result


@click.command()
@click.argument("target")
@click.option("--shape", metavar="M=512,N=...", help="Sizes. Those left out keep their defaults.")
@click.option("--dtype", metavar="NAME", help="The element type, such as bf16, fp16 or fp32.")
@click.option("--heuristic", "heuristics", metavar=_SPELLING, multiple=True, help="Use only these, or 'none'.")
@click.option("--strategy", metavar=_SPELLING, default="auto", show_default=True, help="How to search.")
@click.option("--provider", metavar=_SPELLING, help="Who measures. By default, the best for the device.")
@click.option("--handler", "handlers", metavar=_SPELLING, multiple=True, help="Who gets the result.  [default: table]")
@click.option("--budget", metavar="TIME", help="How long to search, such as 10s or 2m.")
@click.option("--max-trials", type=int, help="The most configs to try.")
@click.option("--timeout", metavar="TIME", default="60s", show_default=True, help="The limit for one candidate.")
@click.option("--timer", metavar=_SPELLING, help="events, graph, clock or inductor.")
@click.option("--default", metavar="KEY=VALUE,...", help="The config to beat.")
@click.option("--check", metavar="off|rtol=..,atol=..", help="Turn the check off, or set its tolerances.")
@click.option("--outputs", metavar="NAME,...", help="The arguments to check. By default, all that are written.")
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds the search and the candidates.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout, and all else on stderr.")
def tune(
    target: str,
    heuristics: tuple[str, ...],
    handlers: tuple[str, ...],
    default: str | None,
    outputs: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Tune TARGET and print the winner.

    TARGET is a ready kernel (matmul, splitk_matmul, attention, rmsnorm), a tunefork.Kernel in a file
    (file.py:name), or a recorded space (a CSV file). `tunefork plugins` lists the names that options take.
    """
    keep = _Keep()
    named = handlers or (() if as_json else ("table",))
    try:
        with stdout_to_stderr() if as_json else contextlib.nullcontext():
            _tune.tune(
                target,
                heuristics=[name for name in heuristics if name != "none"] if heuristics else None,
                handlers=[keep, *dict.fromkeys(["results/progress", *named])],
                default=None if default is None else {k: read_value(v) for k, v in parse_pairs(default).items()},
                outputs=None if outputs is None else [name.strip() for name in outputs.split(",")],
                **settings,
            )
    except Interrupted as stop:
        if not stop.result.ranked:
            raise TuneforkError("interrupted before any config was usable") from None
    finally:
        if as_json and keep.result is not None:
            click.echo(json.dumps(keep.result.to_dict(), allow_nan=False))
    if keep.result is not None and keep.result.stopped == "error":
        raise click.exceptions.Exit(1)
