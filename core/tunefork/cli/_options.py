"""Defines the flags that several commands share, and turns them into settings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from .._plugins.registry import registry
from .._run.settings import as_list

SPELLING = "NAME[:KEY=VALUE,...]"
_KINDS = {"heuristics": "heuristic", "strategy": "strategy", "provider": "provider", "handlers": "handler"}

store_flag = click.option(
    "--store", metavar="DIR", help="The store's folder, or a pin file.  [default: ~/.cache/tunefork]"
)
no_store_flag = click.option("--no-store", is_flag=True, help="Neither read nor keep results.")
check_flag = click.option(
    "--check", metavar="off|bits|rtol=..", help="No check, the default's bits only, or your tolerances."
)
bucket_flag = click.option(
    "--bucket", metavar="RULE", help="Round the sizes in keys up: pow2, anchor[:base=...], or B=1,2,4,8,24."
)
widen_flag = click.option("--widen", is_flag=True, help="Search beyond the given configs too.")

_ONLY_FLAGS = (
    click.option("--only", metavar="GLOB", multiple=True, help="Only these plain kernels, as MODULE:KERNEL."),
    click.option("--skip", metavar="GLOB", multiple=True, help="None of these plain kernels."),
)
_ALL_FLAGS = (click.option("--all", is_flag=True, help="Also tune the kernels that have no autotuner."), *_ONLY_FLAGS)
_SEARCH_FLAGS = (
    click.option("--heuristic", "heuristics", metavar=SPELLING, multiple=True, help="Use only these, or 'none'."),
    click.option("--strategy", metavar=SPELLING, help="How to search.  [default: auto]"),
    click.option("--provider", metavar=SPELLING, help="Who measures. By default, the best for the device."),
    click.option("--handler", "handlers", metavar=SPELLING, multiple=True, help="Who gets the result."),
    click.option("--budget", metavar="TIME", help="How long to search, such as 10s or 2m."),
    click.option("--max-trials", type=int, help="The most configs to try."),
    click.option("--timeout", metavar="TIME", help="The limit for one candidate.  [default: 60s]"),
    click.option("--timer", metavar=SPELLING, help="events, graph, clock, inductor or user."),
    click.option("--objective", metavar="METRIC", help="What to minimise.  [default: time]"),
    check_flag,
    click.option("--seed", type=int, help="Seeds the search and the candidates.  [default: 0]"),
    store_flag,
    no_store_flag,
    click.option("--retune", is_flag=True, help="Start afresh, and replace what is stored."),
    click.option("--explain", is_flag=True, help="Say why the store has no answer."),
)


def _with(flags: Sequence[Callable[..., Any]], command: Callable[..., Any]) -> Callable[..., Any]:
    for flag in reversed(flags):
        command = flag(command)
    return command


all_flags = functools.partial(_with, _ALL_FLAGS)
only_flags = functools.partial(_with, _ONLY_FLAGS)
search_flags = functools.partial(_with, _SEARCH_FLAGS)


def given_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, as the settings that Python takes."""
    settings = {name: value for name, value in flags.items() if value is not False and value not in (None, ())}
    if settings.pop("no_store", False):
        if "store" in settings:
            raise click.UsageError("give --store or --no-store, not both")
        settings["store"] = False
    settings.update({name: list(settings[name]) for name in ("only", "skip") if name in settings})
    if "heuristics" in settings:
        settings["heuristics"] = [name for name in settings["heuristics"] if name != "none"]
    # Who types a shared name may well mean the plugin that they have just installed.
    for setting, kind in _KINDS.items():
        for spelling in as_list(settings.get(setting, ())):
            registry().refuse_shared(kind, spelling.partition(":")[0].strip())
    return settings
