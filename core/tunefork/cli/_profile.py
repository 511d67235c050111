"""`tunefork profile` says where a command's GPU time goes. `tunefork optimize` tunes there, and measures the gain."""

from __future__ import annotations

import contextlib
import json
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from .._errors import UsageError
from .._online.deploying import bundling
from .._online.plain import selection
from .._online.profiling.results import Profile
from .._run.environment import MODES, preference, read_store
from .._run.settings import as_list
from .._spelling import duration_s
from .._store.bundles import SETTINGS
from .._store.pins import is_pin_file
from .._text import counted, duration, printable, render_lines, table_lines
from .._tools.optimize import MAX_PAIRS, Change, share_out
from ._bundle import refuse_bad_output, save_bundle
from ._child import profile_child, run_child
from ._options import (
    all_flags,
    bucket_flag,
    check_flag,
    given_settings,
    no_store_flag,
    only_flags,
    search_flags,
    store_flag,
    widen_flag,
)
from ._run import complete_command
from ._stdout import stdout_to_stderr

_json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and all else on stderr.")
_module_flag = click.option("-m", "module", is_flag=True, help="COMMAND is a module for this Python to run.")
_command = click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--mode", type=click.Choice(MODES), help="What a new key does.  [default: tune]")
@all_flags
@bucket_flag
@widen_flag
@click.option("--bundle", metavar="FILE", help="Use the winners and binaries in a file from tunefork bundle.")
@search_flags
@click.option("--shapes", is_flag=True, help="Count calls by their sizes too, for tunefork tune --shape FILE.")
@_json_flag
@_module_flag
@_command
def profile(command: tuple[str, ...], module: bool, shapes: bool, as_json: bool, **flags: Any) -> None:
    """Run COMMAND once, and list its GPU kernels by their time: tunefork profile -- python step.py

    It runs as under tunefork run with the same flags. What tuning itself launches is left out.
    """
    settings = given_settings(flags)
    selection.validate(settings)
    with stdout_to_stderr() if as_json else contextlib.nullcontext():
        if selection.selects_any(settings):
            found = profile_child(complete_command(command, module), settings, shapes=shapes)
        else:
            found = _survey(complete_command(command, module), settings, shapes=shapes, gives_way=True)
    click.echo(json.dumps(found.to_dict()) if as_json else render_lines(found.lines(), sys.stdout))


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--budget", default="60s", show_default=True, metavar="TIME", help="For all searches together.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="A bundle to write.")
@click.option(
    "--pairs", type=click.IntRange(2, MAX_PAIRS), default=3, show_default=True, help="Of runs that measure the gain."
)
@only_flags
@widen_flag
@bucket_flag
@check_flag
@store_flag
@no_store_flag
@_json_flag
@_module_flag
@_command
def optimize(
    command: tuple[str, ...], module: bool, budget: str, output: Path | None, pairs: int, as_json: bool, **flags: Any
) -> None:
    """Make COMMAND faster, and measure by how much: tunefork optimize --budget 60s -- python step.py

    The command runs several times, 8 by default: once for a profile, once to tune its kernels in proportion to their
    GPU time, and then in pairs, as written and with the winners. So it must do the same work each time, and do no harm
    by that. Use the winners with tunefork run --mode frozen --all, or with the bundle.
    """
    budget_s, settings = duration_s("--budget", budget), given_settings(flags)
    if output is not None:
        refuse_bad_output(output)
    with tempfile.TemporaryDirectory(prefix="tunefork-optimize-") as spare:
        store = _writable_store(settings.get("store"), None if output is None else Path(spare, "store"))
        if (bucket := preference("bucket", settings.get("bucket"))[0]) is not None:
            settings["bucket"] = bucket
        settings.update(store=str(store), all=True, on_miss="guess", bundle=False)
        with stdout_to_stderr() if as_json else contextlib.nullcontext():
            runs = _Runs(complete_command(command, module), settings, total=2 + 2 * pairs)
            budgets = runs.tune(budget_s)
            change = runs.compare(pairs, collect=None if output is None else spare)
        if output is not None:
            save_bundle(output, [bundling.gather(Path(spare), _bundled(settings, change.after[0]))])
    if as_json:
        click.echo(json.dumps({**change.after[0].to_dict(), **change.to_dict(), "budgets_s": budgets}))
    else:
        advice = "run it as written" if change.is_slower else _advice(flags, output)
        click.echo(render_lines([*_table(change), change.sentence(), advice], sys.stdout))


class _Runs:
    """The runs of one `optimize`. `settings` are those under which the winners are used."""

    def __init__(self, command: Sequence[str], settings: Mapping[str, Any], total: int) -> None:
        self._command, self._settings, self._total, self._count = command, settings, total, 0

    def tune(self, budget_s: float) -> dict[str, float]:
        """Profile the command, and search its kernels. Returns the seconds that each key of each was allowed."""
        self._announce("a profile, in which autotuned kernels get the best of their own configs")
        found = _survey(self._command, {**self._settings, "mode": "tune", "widen": False})
        click.echo(render_lines(found.lines(), sys.stderr), err=True)
        if not (budgets := share_out(budget_s, found, widen="widen" in self._settings)):
            self._total -= 1
            return budgets
        self._announce(f"tuning {counted(len(budgets), 'kernel')}")
        settings = {**self._settings, "mode": "tune"}
        run_child(self._command, settings, "the gain was not measured", summary=True, budgets=budgets)
        return budgets

    def compare(self, pairs: int, collect: str | None) -> Change:
        """The two sides take turns at going first, as a device's speed drifts."""
        written = {name: value for name, value in self._settings.items() if name not in (*selection.SELECTING, "widen")}
        before: list[Profile] = []
        after: list[Profile] = []
        for pair in range(pairs):
            for is_tuned in (pair % 2 == 1, pair % 2 == 0):
                self._announce("with the winners" if is_tuned else "as written")
                if is_tuned:
                    wishes = {"collect": collect} if collect and not after else {}
                    after.append(profile_child(self._command, {**self._settings, "mode": "frozen"}, **wishes))
                else:  # No budgets, in case the program itself asks for `all`.
                    before.append(profile_child(self._command, {**written, "mode": "tune"}, budgets={}))
        return Change(before, after)

    def _announce(self, what: str) -> None:
        self._count += 1
        click.echo(f"tunefork: run {self._count} of {self._total}: {what}", err=True)


def _survey(command: Sequence[str], settings: Mapping[str, Any], **wishes: bool) -> Profile:
    """Plain launches are taken over to learn whether they could be tuned, and are then made as written."""
    return profile_child(command, {**settings, "all": True}, budgets={}, **wishes)


def _writable_store(given: object, spare: Path | None) -> Path:
    """The runs pass their winners on through a store, so with none there is one just for them."""
    if (store := read_store(given) or spare) is None:
        raise UsageError("with the store off, the winners would be lost: give -o FILE for a bundle, or --store DIR")
    if is_pin_file(store):
        raise UsageError(printable(f"{store} cannot take new winners: give --store DIR"))
    try:
        store.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(printable(f"cannot make the store {store}: {error.strerror}")) from None
    return store


def _bundled(settings: Mapping[str, Any], found: Profile) -> dict[str, Any]:
    """A program that runs from the bundle takes over only the plain kernels that have winners, and so searches none."""
    tuned = {line.function for line in found.kernels if line.function and line.winners and not line.autotuned}
    kept = {name: value for name, value in settings.items() if name in SETTINGS and name not in ("all", "only")}
    return {**kept, "all": True, "only": sorted(tuned)} if tuned else {k: v for k, v in kept.items() if k != "skip"}


def _table(change: Change) -> list[str]:
    rows = []
    for line in change.after[0].kernels if change.is_comparable else ():
        if line.winners and min(times_us := change.mean_us(line.name)) > 0:
            rows.append([line.short_name, *map(duration, times_us), f"{times_us[0] / times_us[1]:.2f}x"])
    return table_lines([["kernel", "before", "after", "speed-up"], *rows], left=1) if rows else []


def _advice(flags: Mapping[str, Any], output: Path | None) -> str:
    words, names = ["--all", *["--widen"] * flags["widen"]], ["only", "skip", "bucket", "check", "store"]
    if output is not None:
        words, names = ["--bundle", str(output)], ["check"]
    words += [word for name in names for value in as_list(flags[name] or ()) for word in (f"--{name}", value)]
    return f"to use the winners: tunefork run --mode frozen {shlex.join(words)} -- COMMAND"
