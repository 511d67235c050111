"""`tunefork bundle`: runs a warm-up, and writes what it used into one file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from .._errors import TuneforkError, UsageError
from .._online.deploying import bundling
from .._run.environment import preference
from .._store import files
from .._store.bundles import SETTINGS, Bundle, Contents, is_bundle, write_bundle
from .._store.pins import PinFile, spell_pins
from .._text import counted, printable
from ._child import run_child
from ._options import all_flags, bucket_flag, given_settings, search_flags, widen_flag
from ._run import complete_command


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The file to write."
)
@click.option("--merge", metavar="FILE", multiple=True, type=Path, help="Add all that another bundle holds.")
@all_flags
@bucket_flag
@widen_flag
@search_flags
@click.option("-m", "module", is_flag=True, help="COMMAND is a module for this Python to run.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def bundle(output: Path, merge: tuple[Path, ...], command: tuple[str, ...], module: bool, **flags: Any) -> None:
    """Run COMMAND, and write its winners and binaries to one file: tunefork bundle -o app.bundle -- python warmup.py

    The command runs as under tunefork run, in mode tune. If it fails, nothing is written. With --merge, it may be left
    out. Use the file with tunefork run --bundle.
    """
    if not command and not merge:
        raise UsageError("give the command to run, as in: tunefork bundle -o app.bundle -- python warmup.py")
    refuse_bad_output(output)
    parts = [(str(path), Bundle(path).contents()) for path in merge]
    settings = given_settings(flags)
    if command:
        settings = {**(parts[0][1].settings if parts else {}), **settings}
        if (bucket := preference("bucket", settings.get("bucket"))[0]) is not None:
            settings["bucket"] = bucket
        needed = {name: value for name, value in settings.items() if name in SETTINGS}
        _refuse_other_settings([*((name, part.settings) for name, part in parts), ("this run", needed)])
        parts.append(("this run", _collect(complete_command(command, module), settings, needed)))
    else:
        _refuse_other_settings([(name, part.settings) for name, part in parts])
    save_bundle(output, [part for _, part in parts])


def save_bundle(output: Path, parts: Sequence[Contents]) -> None:
    merged, winners = _merged(parts)
    if not winners and not merged.entries:
        raise TuneforkError("the command used no kernel and no self-tuning function, so there is nothing to bundle")
    write_bundle(output, merged)
    held = f"{counted(winners, 'winner')} and {counted(len(merged.entries), 'compiled file')}"
    click.echo(printable(f"wrote {output}: {held}, {output.stat().st_size / 1e6:.1f} MB"), err=True)


def refuse_bad_output(path: Path) -> None:
    """Before the warm-up, which may take long."""
    if path.exists() and not is_bundle(path) and not (path.is_file() and path.stat().st_size == 0):
        raise UsageError(printable(f"{path} exists and is no bundle: name another file"))
    if not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(printable(f"cannot write the bundle {path}: its folder is missing or cannot be written"))


def _refuse_other_settings(parts: Sequence[tuple[str, Any]]) -> None:
    first, wanted = parts[0]
    for name, settings in parts[1:]:
        for setting in SETTINGS:
            if (ours := wanted.get(setting)) != (theirs := settings.get(setting)):
                message = f"{first} has {setting}={ours!r}, and {name} has {theirs!r}: one bundle can have only one"
                raise UsageError(printable(message))


def _collect(command: Sequence[str], settings: dict[str, Any], needed: dict[str, Any]) -> Contents:
    with tempfile.TemporaryDirectory(prefix="tunefork-collect-") as folder:
        settings = {**settings, "mode": "tune", "on_miss": "guess", "bundle": False}
        run_child(command, settings, "no bundle was written", summary=True, collect=folder)
        return bundling.gather(Path(folder), needed)


def _merged(parts: Sequence[Contents]) -> tuple[Contents, int]:
    """All in one, and the number of its winners. Of two winners of one search, the later part's stays.

    An earlier part's binaries all stay, so each winner keeps its own.
    """
    try:
        held = [files.parse_strictly(part.pins, PinFile.from_json) for part in parts]
    except ValueError as error:
        raise UsageError(f"a bundle's winners cannot be used: {error}") from None
    records = {(record.key.id, name): (name, record) for each in held for name, record in each.records}
    entries = {key: entry for part in parts for key, entry in part.entries.items()}
    pins = spell_pins(records.values(), [rule for each in held for rule in each.rules], all_sizes=True)
    return Contents(settings=parts[0].settings, pins=pins, entries=entries), len(records)
