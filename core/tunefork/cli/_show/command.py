"""Reads the flags of `tunefork show`, selects entries by them, and prints or prunes those."""

from __future__ import annotations

import json
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import click

from ..._errors import UsageError
from ..._run.environment import existing_store
from ..._spelling import duration_s
from ..._store import files
from ..._store.bundles import Bundle, is_bundle
from ..._store.pins import is_pin_file
from ..._text import render_lines
from ..._tools.stored import named
from .._options import store_flag
from . import views
from .entries import Entries, entries_in, only_superseded

# It is over 3,000 years, and keeps a timedelta from overflowing.
_LONGEST_AGE_S = 1e11


@click.command()
@click.argument("names", nargs=-1, metavar="[BUNDLE] [KERNEL | ID]...")
@store_flag
@click.option("--older-than", metavar="TIME", help="Only what is older than this, such as 30d.")
@click.option("--superseded", is_flag=True, help="Only what a later source or toolchain has replaced.")
@click.option("--imported", is_flag=True, help="Only the configs from other tools.")
@click.option("--all", "everything", is_flag=True, help="Lets --prune take every record.")
@click.option("--prune", is_flag=True, help="Delete what is selected.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def show(
    names: tuple[str, ...],
    store: str | None,
    older_than: str | None,
    superseded: bool,
    imported: bool,
    everything: bool,
    prune: bool,
    as_json: bool,
) -> None:
    """List the store's records, or those of some kernels. Given an ID, explain that record.

    Given a bundle's file, list its winners and its binaries. None of its code is loaded.
    """
    if names and store is None and (is_bundle(Path(names[0])) or names[0].endswith(".bundle")):
        Bundle(Path(names[0]))  # If it is none, this says why.
        store, names = names[0], names[1:]
    if prune and not (names or older_than or superseded or imported or everything):
        raise UsageError("say what to prune: a kernel, an ID, --older-than, --superseded, --imported or --all")
    age = _read_age(older_than)
    root = existing_store(store)
    bundle = Bundle(root) if is_bundle(root) else None
    if bundle is not None:
        bundle.verify()
        if prune:
            raise UsageError(f"{root} is a bundle, and cannot be pruned: make it again")
    if prune and is_pin_file(root):
        raise UsageError(f"{root} is a pin file: delete its lines, or export it again with --replace")

    entries = entries_in(root)
    listed, now = entries.all(), datetime.now(timezone.utc)
    ids = {entry.id for entry in named(names, listed) if age is None or now - entry.changed > age}
    if superseded:
        entries = only_superseded(entries)
    if imported:
        entries = Entries([], entries.imports, [])
    entries = entries.only(ids)
    if prune:
        entries = _prune(root, entries)

    if as_json:
        more = {} if bundle is None else {"settings": bundle.settings, "binaries": bundle.listing()}
        click.echo(json.dumps({**views.json_object(root, entries), **more}, allow_nan=False))
        return
    if prune:
        lines = [*views.listing(entries), f"pruned {views.totals(entries)} from {root}"]
    elif names and not any(entry.kernel in names for entry in listed):
        lines = views.explanations(entries)
    else:
        lines = [*views.listing(entries), f"{views.totals(entries)} in {root}"]
        if bundle is not None and not names:
            lines = [*views.bundle_lines(bundle), *lines]
    click.echo(render_lines(lines, sys.stdout))


def _read_age(text: str | None) -> timedelta | None:
    if text is None:
        return None
    if not text.strip()[-1:].isalpha():
        raise UsageError(f"--older-than needs a unit of time, as in {text}d for days")
    return timedelta(seconds=min(duration_s("--older-than", text), _LONGEST_AGE_S))


def _prune(root: Path, entries: Entries) -> Entries:
    """Delete the files, and return the entries of those that are gone."""
    for entry in entries.keys:
        with entry.key_folder.lock():
            entry.key_folder.remove(entry.name)
    for path in (*(each.path for each in entries.imports), *(each.path for each in entries.rules)):
        files.remove(path, root)
    return entries.only({each.id for each in entries.all() if not each.path.exists()})
