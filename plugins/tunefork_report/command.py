"""The command `tunefork report`, which writes a page about stored results or JSON files."""

import os
import sys
from pathlib import Path

import click

import tunefork
from tunefork.kit import printable, refuse_overwriting

from . import wording
from .reading import read_results
from .runs import Run, runs_of
from .saving import DEFAULT_DETAILS, DEFAULT_PATH, check_writable, save


@click.command()
@click.argument("names", metavar="[KERNEL|ID|FILE.json]...", nargs=-1)
@click.option("--store", metavar="DIR", help="The store's folder.  [default: ~/.cache/tunefork]")
@click.option(
    "-o",
    "--out",
    "output",
    metavar="FILE",
    default=str(DEFAULT_PATH),
    show_default=True,
    help="The page, or - for stdout.",
)
@click.option(
    "--details",
    metavar="COUNT",
    type=click.IntRange(min=0),
    default=DEFAULT_DETAILS,
    show_default=True,
    help="The most results to show in full; 0 for all. The rest get a row each.",
)
def report(names: tuple[str, ...], store: str | None, output: str, details: int) -> None:
    """Write a web page about tuning results.

    Name kernels or IDs, as `tunefork show` lists them, or files that `tunefork tune --json` wrote. With no name, the
    page has the whole store. With a file from `tunefork profile --json`, it leads with that profile, and has the stored
    results of its kernels. It is one file, and needs no network.
    """
    files = list({os.path.realpath(name): name for name in names if _is_file(name)}.values())
    wanted = [name for name in names if not _is_file(name)]
    if output != "-":
        check_writable(Path(output))
    read = [each for file in files for each in read_results(Path(file))]
    runs = [run for each in read if isinstance(each, tunefork.Sweep) for run in runs_of(each)]
    profile = tunefork.Profile.of(line for each in read if isinstance(each, tunefork.Profile) for line in each.kernels)
    records = tunefork.stored(*wanted, store=store) if wanted or not files else _results_for(profile, store)
    runs += [Run(each.result, each) for each in records]
    if files and not runs and not profile.kernels:
        raise tunefork.UsageError(printable(f"{files[0]} has no kernel"))
    if not runs and not profile.kernels:
        raise tunefork.UsageError("the store has no results: tune something first, or give another --store")

    from .page import Page

    html = Page(details).html(runs, profile)
    if output == "-":
        sys.stdout.buffer.write(html.encode())
        return
    refuse_overwriting([Path(output)], [*map(Path, files), *(each.path for each in records if each.path)])
    save(html, Path(output))
    some = f", {details} of them in full" if 0 < details < len(runs) else ""
    lead = f"a profile of {wording.count(len(profile.kernels), 'kernel')}, and " if profile.kernels else ""
    click.echo(printable(f"wrote {output}: {lead}{wording.count(len(runs), 'result')}{some}"))


def _results_for(profile: tunefork.Profile, store: str | None) -> list[tunefork.Stored]:
    if not (tuned := {line.function for line in profile.kernels if line.winners}):
        return []
    return [each for each in tunefork.stored(store=store) if each.kernel in tuned]


def _is_file(name: str) -> bool:
    """A bare word is a kernel, even if a file in the working folder has that name."""
    return name.lower().removesuffix(".gz").endswith((".json", ".jsonl")) or (os.sep in name and os.path.exists(name))
