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
from ._options import given_settings, search_flags
from ._stdout import stdout_to_stderr


class _Keep(Handler):
    """Holds on to the result, however the run ends."""

    result: Result | None = None

    def finish(self, result: Result) -> None:
        self.result = result


@click.command()
@click.argument("target")
@click.option("--shape", metavar="M=512,N=...", help="Sizes. Those left out keep their defaults.")
@click.option("--dtype", metavar="NAME", help="The element type, such as bf16, fp16 or fp32.")
@click.option("--default", metavar="KEY=VALUE,...", help="The config to beat.")
@click.option("--outputs", metavar="NAME,...", help="The arguments to check. By default, all that are written.")
@search_flags
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout, and all else on stderr.")
def tune(target: str, default: str | None, outputs: str | None, as_json: bool, **flags: Any) -> None:
    """Tune TARGET and print the winner.

    TARGET is a ready kernel (matmul, splitk_matmul, attention, rmsnorm), a tunefork.Kernel in a file
    (file.py:name), or a recorded space (a CSV file). `tunefork plugins` lists the names that options take.
    """
    keep, settings = _Keep(), given_settings(flags)
    named = settings.pop("handlers", None) or (() if as_json else ("table",))
    try:
        with stdout_to_stderr() if as_json else contextlib.nullcontext():
            _tune.tune(
                target,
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
